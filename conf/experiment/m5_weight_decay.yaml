# @package _global_
# Does weight decay help? A single seed suggests that it does.
defaults:
  - _m5_course
  - _self_

model: { hidden: [128, 64], activation: relu, dropout: 0.2, norm: null }

hydra:
  sweeper:
    params:
      optimizer.weight_decay: 0,1e-4,1e-2
