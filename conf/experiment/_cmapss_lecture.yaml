# @package _global_
# FD001 in unpadded 30-cycle windows, with the sensors as the only inputs.
defaults:
  - _study
  - override /data: cmapss
  - override /loss: mse

data: { subset: FD001, window: 30, cap: 125, pad: false, age: false, drift: 0, clip: false, batch_size: 256 }
optimizer: { weight_decay: 1e-4 }
