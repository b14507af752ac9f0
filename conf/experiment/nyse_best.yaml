# @package _global_
defaults:
  - _best
  - override /data: nyse
  - override /model: gru
  - override /loss: mse

refit: true
data: { window: 20, val_size: 0.2, batch_size: 64 }
model: { width: 32 }
optimizer: { lr: 2e-3, weight_decay: 0.3 }
trainer: { max_epochs: 20 }
