# @package _global_
# The base of the *_best experiments: AdamW with a one-cycle schedule, tested at the last epoch. All were tuned on validation.
defaults:
  - override /optimizer: adamw
  - override /scheduler: onecycle
  - override /callbacks: none

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 1,2,3,4,5
