# @package _global_
# A small CNN against boosting, over four folds of engines.
defaults:
  - _cmapss_lecture
  - override /model: cnn

data: { sensors: null, conditions: null, scale_target: false, val_size: 0, folds: 4 }
model: { channels: [32, 32], kernel_size: 5, padded: true, pool: 1, norm: null, readout: average, hidden: [32], dropout: 0.2, drop_features: false, balanced: false }
trainer: { max_epochs: 25 }

hydra:
  sweeper:
    params:
      data.fold: range(4)
      seed: 1
