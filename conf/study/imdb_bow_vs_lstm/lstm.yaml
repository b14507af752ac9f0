# @package _global_
data: { representation: tokens, length: 500, embedding: 32, batch_size: 128 }
model: { width: 32, depth: 1, dropout: 0.0 }
