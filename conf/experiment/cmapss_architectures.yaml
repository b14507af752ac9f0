# @package _global_
# Five architectures for remaining useful life.
defaults:
  - _cmapss_folds
  - _self_

hydra:
  sweeper:
    params:
      model: gru,mlp,transformer,cnn,tcn
