# @package _global_
# Overfits a single batch. The training loss of a working model approaches zero.
baselines: false
callbacks: null
trainer:
  overfit_batches: 1
  max_epochs: 100
