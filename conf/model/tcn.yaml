_target_: seedbed.models.tcn.TCN
width: 32
depth: null # blocks; null uses the fewest that cover the window
kernel_size: 3
dropout: 0.1
