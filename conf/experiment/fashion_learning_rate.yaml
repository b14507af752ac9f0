# @package _global_
# Three learning rates for one MLP.
defaults:
  - _study
  - override /data: fashion
  - override /model: mlp

data: { batch_size: 128 }
model: { hidden: [128], activation: relu, dropout: 0.0, norm: null }
trainer: { max_epochs: 5 }

hydra:
  sweeper:
    params:
      optimizer.lr: 1e-2,1e-3,1e-4
