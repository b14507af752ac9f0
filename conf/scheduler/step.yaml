_target_: torch.optim.lr_scheduler.StepLR
step_size: 10 # epochs
gamma: 0.5
