# @package _global_
# Add data.horizon=192, 336 or 720 for the other published columns.
defaults:
  - _best
  - override /data: ett
  - override /model: linear
  - override /loss: mse

data:
  window: 504
  level_window: 504
  level_weight: 1.0
  calendar: false
  series_embedding: false
  batch_size: 128
  epoch_examples: 8000
optimizer: { lr: 2e-3, weight_decay: 10.0 }
trainer: { max_epochs: 5, check_val_every_n_epoch: 5 }

hydra:
  sweeper:
    params:
      seed: 1,2,3
