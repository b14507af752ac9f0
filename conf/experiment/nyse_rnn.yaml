# @package _global_
# Tomorrow's trading volume from five trading days.
defaults:
  - _study
  - override /data: nyse
  - override /model: rnn
  - override /optimizer: rmsprop
  - override /loss: mse

data: { window: 5, scaling: global, calendar: false, val_size: 0, batch_size: 64 }
model: { width: 12, depth: 1, dropout: 0.2 }
trainer: { max_epochs: 20 }
