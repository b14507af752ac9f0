tensorboard:
  _target_: lightning.pytorch.loggers.TensorBoardLogger
  save_dir: null # the run directory
  name: ""
  version: ""
  default_hp_metric: false
  flush_secs: 5
