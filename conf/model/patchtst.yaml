_target_: seedbed.models.patchtst.PatchTST
patch: null # steps in a token; null is a third of the window, up to 16
stride: null # null is half a patch
width: 16
depth: 2
heads: 4
feedforward: 64
dropout: 0.1
instance_norm: true # standardize the target in each window, and invert that on the forecast
