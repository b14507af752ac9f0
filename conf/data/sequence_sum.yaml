# Generated: the target is the sum of a sequence. Fixed-length models need test_length equal to length.
defaults:
  - _common
  - _self_

_target_: seedbed.data.arrays.SequenceSum
examples: 512
length: 12
test_examples: 256
test_length: 24
standardize: false
batch_size: 16
