# Each series' MAE divided by that of the seasonal naive forecast, averaged over series.
_target_: seedbed.metrics.by_name
name: mase
