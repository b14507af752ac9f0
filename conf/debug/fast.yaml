# @package _global_
# One training and one validation batch, then the test.
baselines: false
trainer:
  fast_dev_run: true
