# @package _global_
model: { width: 64, depth: 2, heads: 4, feedforward: 128, dropout: 0.1, positions: sinusoidal, pooling: last, norm: post }
data: { window: 52, batch_size: 128 }
optimizer: { lr: 1e-3, weight_decay: 1e-4 }
trainer: { max_epochs: 30, gradient_clip_val: 1.0 }
