# @package _global_
model: { channels: [32, 32, 32], kernel_size: 5, padded: true, pool: 1, norm: null, readout: average, hidden: [32], dropout: 0.0, balanced: false }
