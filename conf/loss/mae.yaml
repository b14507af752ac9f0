_target_: seedbed.tasks.losses.MAE
