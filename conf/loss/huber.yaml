_target_: seedbed.tasks.losses.Huber
delta: 1.0 # the error at which the loss changes from quadratic to linear, in scaled units
