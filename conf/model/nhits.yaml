_target_: seedbed.models.nhits.NHiTS
rates: [4, 2, 1] # the pooling and interpolation factor of each block
width: 128
depth: 2 # hidden layers in a block
dropout: 0.0
