# No early stopping. The last epoch is tested.
