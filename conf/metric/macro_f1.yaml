# The mean of each class's F1.
_target_: seedbed.metrics.by_name
name: macro_f1
