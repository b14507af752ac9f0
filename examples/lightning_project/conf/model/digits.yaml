_target_: digits.DigitsModule
net:
  _target_: digits.DenseNet
  width: 64
optimizer:
  _target_: torch.optim.Adam
  _partial_: true
  lr: 0.01
