# @package _global_
model: { width: 16, depth: 1, dropout: 0.0 }
