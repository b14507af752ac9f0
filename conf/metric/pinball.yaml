# The quantile loss, averaged over the quantiles of task=quantile.
_target_: seedbed.metrics.by_name
name: pinball
