defaults:
  - _common
  - _self_

_target_: seedbed.data.images.Images
path: ??? # one directory per class, or idx files
size: null # [height, width]; null keeps a common size of at most 64, and otherwise resizes to 64 x 64
batch_size: null # null is 128, or as low as 16 for small data sets and large images
channels: null # 1 or 3
flip: false # augmentation: mirror each image with probability 0.5
shift: 0 # augmentation: the maximum translation in pixels
erase: 0.0 # augmentation: the probability of erasing a rectangle
