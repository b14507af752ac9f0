# Validates and tests an exponential moving average of the weights.
defaults:
  - model_checkpoint

averaging:
  _target_: lightning.pytorch.callbacks.EMAWeightAveraging
  decay: 0.99
