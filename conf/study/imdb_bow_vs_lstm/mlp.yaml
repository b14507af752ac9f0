# @package _global_
data: { representation: bag, ngrams: 1, embedding: null, batch_size: 512 }
model: { hidden: [16, 16], activation: relu, dropout: 0.0, norm: null }
