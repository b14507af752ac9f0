# @package _global_
# A bag of words against an LSTM.
defaults:
  - _study
  - override /data: imdb
  - override /model: mlp
  - override /optimizer: rmsprop

data: { vocabulary: 10000, val_size: 2000 }
trainer: { max_epochs: 5 }

hydra:
  sweeper:
    params:
      model: mlp,lstm
      seed: 1,2,3
