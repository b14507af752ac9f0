# Requires pip install -e '.[wandb]'. Other keys, added with +logger.wandb.KEY=..., are passed to wandb.init.
wandb:
  _target_: lightning.pytorch.loggers.WandbLogger
  project: seedbed
  entity: null
  offline: false
  name: null # the job's overrides
  group: null # the name of the sweep directory
  save_dir: null # the run directory
