# @package _global_
# The base of the published studies. A test compares each study's resolved config with a snapshot.
defaults:
  - override /optimizer: adam
  - override /scheduler: constant
  - override /callbacks: none

optimizer: { lr: 1e-3, weight_decay: 0.0 }

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 1,2,3,4,5
