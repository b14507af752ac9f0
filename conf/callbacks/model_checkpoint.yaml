# The best epoch is tested. Without this callback, the last epoch is tested.
model_checkpoint:
  _target_: lightning.pytorch.callbacks.ModelCheckpoint
  monitor: null # the primary validation metric; or val/loss
  mode: null # min or max; null uses the metric's direction
  filename: best
  enable_version_counter: false
