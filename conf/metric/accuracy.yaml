# The fraction of correctly predicted classes or labels.
_target_: seedbed.metrics.by_name
name: accuracy
