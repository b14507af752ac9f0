# @package _global_
# A small MLP against a smaller CNN.
defaults:
  - _study
  - override /data: fashion
  - override /model: mlp

data: { batch_size: 128 }
trainer: { max_epochs: 8 }

hydra:
  sweeper:
    params:
      model: mlp,cnn
