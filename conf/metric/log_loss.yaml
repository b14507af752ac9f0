# The mean negative log probability of the true class.
_target_: seedbed.metrics.by_name
name: log_loss
