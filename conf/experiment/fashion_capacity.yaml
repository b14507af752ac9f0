# @package _global_
# Does a larger MLP help?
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
      model.hidden: "[32],[128],[128,64]"
