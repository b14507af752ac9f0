# The coefficient of determination: the explained fraction of the target's variance.
_target_: seedbed.metrics.by_name
name: r2
