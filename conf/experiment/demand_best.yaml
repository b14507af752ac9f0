# @package _global_
defaults:
  - _best
  - override /data: demand_all
  - override /model: mlp
  - override /loss: mse

refit: true
data: { window: 91, level_weight: 2.0, batch_size: 512 }
model: { depth: 2, width: 64, dropout: 0.0 }
optimizer: { lr: 3e-3, weight_decay: 0.01 }
trainer: { max_epochs: 4 }
