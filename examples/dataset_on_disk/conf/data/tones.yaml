defaults:
  - dataset
  - _self_

dataset:
  _target_: tones.Tones
  folder: recordings
collate_fn: tones.pad
batch_size: 32
