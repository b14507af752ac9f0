# @package _global_
defaults:
  - _best
  - override /data: imdb
  - override /model: linear

refit: true
data: { representation: bag, ngrams: 3, naive_bayes: true, vocabulary: null, embedding: 4, batch_size: 128 }
optimizer: { lr: 3e-3, weight_decay: 0.01 }
trainer: { max_epochs: 4 }
