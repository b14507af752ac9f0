defaults:
  - _common
  - _self_

_target_: seedbed.data.arrays.Arrays
path: ??? # an .npz with x, y, and optionally groups, x_val, y_val, x_test, y_test
task: null # classification, regression or multilabel; null infers it from y
fields: false # true reads a 3D x as (n, height, width), not (n, time, channels)
standardize: true
batch_size: 64
