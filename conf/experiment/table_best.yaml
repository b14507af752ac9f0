# @package _global_
# For any table: set data.path and data.target.
defaults:
  - _best
  - override /data: table
  - override /model: tabm

optimizer: { lr: 4e-3, weight_decay: 0.05 }
scheduler: { pct_start: 0.2 }
trainer: { max_epochs: 30 }
refit: true

hydra:
  sweeper:
    params:
      seed: 1,2,3
