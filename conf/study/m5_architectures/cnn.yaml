# @package _global_
model: { channels: [32, 64], kernel_size: [5, 3], padded: false, pool: 1, norm: null, readout: flatten, hidden: [], dropout: 0.0, balanced: false }
data: { batch_size: 128 }
optimizer: { lr: 1e-3, weight_decay: 1e-4 }
trainer: { max_epochs: 40 }
