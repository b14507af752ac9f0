_target_: seedbed.models.inception.Inception
blocks: 2 # of three Inception modules each
filters: 16 # per branch; the paper has 32
kernels: [9, 19, 39]
