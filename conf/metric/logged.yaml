# A value that your LightningModule logs.
_target_: seedbed.metrics.Logged
key: null # such as val/acc
higher_is_better: null # true or false
