# @package _global_
model: { width: 32, depth: 4, kernel_size: 2, dropout: 0.1 }
