# @package _global_
# For any recordings: set data.path and the columns.
defaults:
  - _best
  - override /data: recordings
  - override /model: inception

optimizer: { lr: 3e-3, weight_decay: 0.01 }
scheduler: { pct_start: 0.2 }
trainer: { max_epochs: 20 }
