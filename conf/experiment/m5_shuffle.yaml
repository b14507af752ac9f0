# @package _global_
# The effect of shuffling the training windows, which causes no leakage after the split.
defaults:
  - _m5_course
  - _self_

model: { hidden: [128, 64], activation: relu, dropout: 0.2, norm: null }

hydra:
  sweeper:
    params:
      data.shuffle: false,true
