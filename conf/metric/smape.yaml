# The absolute error in percent of the mean magnitude of target and prediction: 0 to 200.
_target_: seedbed.metrics.by_name
name: smape
