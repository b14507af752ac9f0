# @package _global_
model: { channels: [8], kernel_size: 3, padded: true, pool: 2, norm: null, readout: flatten, hidden: [], dropout: 0.0, balanced: false }
