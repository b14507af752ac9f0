# The root mean squared error.
_target_: seedbed.metrics.by_name
name: rmse
