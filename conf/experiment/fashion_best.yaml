# @package _global_
defaults:
  - _best
  - override /data: fashion_full
  - override /model: cnn

data: { flip: true, shift: 1, batch_size: 128 }
model: { channels: [32, 64, 64], convolutions: [1, 2, 2], hidden: [], dropout: 0.1, balanced: false }
loss: { label_smoothing: 0.1 }
optimizer: { lr: 5e-3, weight_decay: 0.1 }
scheduler: { pct_start: 0.2 }
trainer: { max_epochs: 12 }

hydra:
  sweeper:
    params:
      seed: 1,2,3
