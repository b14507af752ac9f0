# @package _global_
# Writes the time spent in each hook to fit-profile.txt in the run directory.
baselines: false
trainer:
  max_epochs: 1
  profiler:
    _target_: lightning.pytorch.profilers.SimpleProfiler
    filename: profile
