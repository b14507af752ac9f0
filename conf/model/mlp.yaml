_target_: seedbed.models.mlp.MLP
depth: 2
width: 128
hidden: null # or each layer's width, such as [128,64]
activation: relu # gelu, silu, tanh, sigmoid
dropout: 0.1
norm: null # batch, layer
