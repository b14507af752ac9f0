# @package _global_
# experiment=forecast, with Chronos-2 on the leaderboard and in the blend. Requires the chronos extra.
defaults:
  - forecast
  - _self_

data:
  pretrained: amazon/chronos-2
  max_origins: 300 # Chronos-2 takes about 0.1 s per forecast on a CPU
