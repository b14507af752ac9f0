_target_: seedbed.models.transformer.Transformer
width: 32
depth: 2
heads: 4
feedforward: 64
dropout: 0.1
positions: learned # sinusoidal, none
pooling: mean # last
norm: pre # post
