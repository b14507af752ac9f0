_target_: seedbed.tasks.regression.Regression
