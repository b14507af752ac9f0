# @package _global_
defaults:
  - optimizer
  - override /model: mlp

hydra:
  sweeper:
    params:
      model.depth: range(1, 4)
      model.width: choice(64, 128, 256)
      model.dropout: interval(0, 0.5)
