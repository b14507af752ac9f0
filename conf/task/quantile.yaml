_target_: seedbed.tasks.quantile.Quantile
quantiles: [0.1, 0.5, 0.9]
