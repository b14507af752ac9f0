# A torch Dataset of (x, y) pairs, read on demand. Set its class as data.dataset._target_, and its
# arguments as +data.dataset.NAME=VALUE, or copy this file.
_target_: seedbed.data.datasets.SplitDataset
dataset:
  _target_: ???
val_dataset: null # by default, val and test are random subsets of dataset
test_dataset: null
collate_fn: null # a function's dotted name, or a node with a _target_
batch_size: 64
num_workers: 0
val_size: 0.15 # a fraction or a count
test_size: 0.15
split_seed: 0
