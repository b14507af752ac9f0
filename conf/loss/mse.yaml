_target_: seedbed.tasks.losses.MSE
