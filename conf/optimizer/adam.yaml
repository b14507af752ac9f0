_target_: torch.optim.Adam
lr: 1e-3
weight_decay: 0.0 # coupled: an L2 term in the gradient
