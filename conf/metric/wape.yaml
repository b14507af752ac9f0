# The sum of absolute errors over the sum of absolute targets.
_target_: seedbed.metrics.by_name
name: wape
