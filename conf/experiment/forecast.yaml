# @package _global_
# The recommended forecasting setup: two networks with three seeds each, and the baselines.
# Each is refitted on all rows after testing, and `seedbed predict` uses their blend.
defaults:
  - override /data: timeseries
  - override /model: mlp
  - override /loss: mae
  - override /metric: mase
  - override /logger: none

refit: all
data:
  level_weight: 0.0 # equal weight for every series, as in MASE

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: mlp,nhits
      seed: 1,2,3
