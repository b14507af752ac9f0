# @package _global_
model: { width: 64, depth: 1, dropout: 0.0 }
