early_stopping:
  _target_: lightning.pytorch.callbacks.EarlyStopping
  monitor: null # the primary validation metric; or val/loss
  mode: null # min or max; null uses the metric's direction
  patience: 10
  min_delta: 0.0
  check_finite: false # a metric may be undefined in the first epochs; a run with a non-finite loss always stops
