_target_: seedbed.models.tabm.TabM
members: 8 # the ensemble size; the paper has 32
depth: 3
width: 192
dropout: 0.1
bins: 128 # of each continuous feature's embedding
embedding: 16
