# @package _global_
# The learning rate and weight decay of any model.
defaults:
  - override /hydra/sweeper: search

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      optimizer.lr: tag(log, interval(1e-4, 1e-2))
      optimizer.weight_decay: tag(log, interval(1e-6, 1e-2))
