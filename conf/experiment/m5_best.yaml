# @package _global_
defaults:
  - _best
  - override /data: m5
  - override /model: mlp
  - override /loss: huber

refit: true
data: { window: 13, level_window: 8, seasons: [52], level_weight: 0.5, val_size: 52, batch_size: 64 }
model: { depth: 2, width: 128, dropout: 0.3 }
loss: { delta: 0.5 }
optimizer: { lr: 2e-3, weight_decay: 3.0 }
trainer: { max_epochs: 20 }
