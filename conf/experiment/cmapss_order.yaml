# @package _global_
# Which models use the order of a window's steps?
defaults:
  - _cmapss_folds
  - _self_

probes: { order: true }

hydra:
  sweeper:
    params:
      model: variants/unordered_transformer,transformer,gru
