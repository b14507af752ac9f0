# The mean absolute error.
_target_: seedbed.metrics.by_name
name: mae
