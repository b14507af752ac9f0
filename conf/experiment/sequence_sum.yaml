# @package _global_
# An LSTM learns to add 12 numbers, and is tested on 24.
defaults:
  - _study
  - override /data: sequence_sum
  - override /model: lstm
  - override /loss: mse

data: { examples: 512, length: 12, test_examples: 256, test_length: 24, val_size: 0, batch_size: 512 }
model: { width: 32, depth: 1, dropout: 0.0 }
optimizer: { lr: 1e-2 }
trainer: { max_epochs: 300 }
