_target_: torch.optim.RMSprop
lr: 1e-3
weight_decay: 0.0
alpha: 0.99
