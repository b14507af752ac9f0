# The mean of each class's recall.
_target_: seedbed.metrics.by_name
name: balanced_accuracy
