# The output directories, and the default launcher and sweeper.
defaults:
  - override /hydra/launcher: cohort
  - override /hydra/sweeper: grid
  - override /hydra/job_logging: none
  - override /hydra/hydra_logging: none
  - override /hydra/help: seedbed

hydra:
  output_subdir: null # .hydra/ is written after the run directory has been checked for another job's files
  run:
    dir: logs/runs/${now:%Y-%m-%d_%H-%M-%S}_${unique:}
  sweep:
    dir: logs/sweeps/${now:%Y-%m-%d_%H-%M-%S}_${unique:}
    subdir: ${job_folder:${hydra.overrides.task}}
