# @package _global_
# The M5 course configuration: four channels, global scaling, no validation split, no shuffling.
defaults:
  - _study
  - override /data: m5
  - override /model: mlp
  - override /loss: mse

data:
  past: [snap_days, event_days, avg_price]
  future: []
  window: 26
  scaling: global
  calendar: false
  series_embedding: false
  val_size: 0
  batch_size: 64
  shuffle: false
optimizer: { lr: 5e-4 }
trainer: { max_epochs: 60 }
