# @package _global_
model: { width: 32, depth: 2, heads: 4, feedforward: 64, dropout: 0.1, positions: learned, pooling: mean, norm: pre }
