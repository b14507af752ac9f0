_target_: seedbed.models.resnet.ResNet
channels: [16, 32, 64]
blocks: 1 # per stage
dropout: 0.0
