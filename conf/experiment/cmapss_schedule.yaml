# @package _global_
# Four schedules for the GRU, without early stopping.
defaults:
  - _cmapss_lecture
  - override /model: gru
  - override /callbacks: model_checkpoint

data: { scale_target: true, val_size: 0.15, folds: 5, fold: 0 }
model: { width: 64, depth: 1, dropout: 0.0 }
trainer: { max_epochs: 60, gradient_clip_val: 1.0 }

hydra:
  sweeper:
    params:
      scheduler: constant,step,cosine,onecycle
