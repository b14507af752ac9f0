# @package _global_
# Next-day sales of one item from the last 28 days.
defaults:
  - _study
  - override /data: demand
  - override /model: mlp
  - override /loss: mse

data: { window: 28, scaling: global, calendar: false, series_embedding: false, batch_size: 64 }
trainer: { max_epochs: 20 }

hydra:
  sweeper:
    params:
      model: mlp,rnn
