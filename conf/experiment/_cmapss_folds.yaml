# @package _global_
# Five folds of engines; 15% of each fold's training engines are the validation split for early stopping.
defaults:
  - _cmapss_lecture
  - override /model: gru
  - override /scheduler: cosine
  - override /callbacks: default

data: { scale_target: true, val_size: 0.15, folds: 5 }
callbacks: { early_stopping: { patience: 10 } }
trainer: { max_epochs: 60, gradient_clip_val: 1.0 }

hydra:
  sweeper:
    params:
      data.fold: range(5)
