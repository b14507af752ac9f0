# @package _global_
defaults:
  - _best
  - override /data: cmapss
  - override /model: lstm
  - override /loss: mse

refit: true
data: { window: 120, drift: 40, age: true, pad: true, batch_size: 32 }
model: { width: 32, dropout: 0.1 }
optimizer: { lr: 8e-3, weight_decay: 0.1 }
trainer: { max_epochs: 2 } # longer training overfits the training engines

hydra:
  sweeper:
    params:
      data.subset: FD001,FD002,FD003,FD004
