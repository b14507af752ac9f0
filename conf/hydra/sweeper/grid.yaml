_target_: hydra_plugins.seedbed_sweeps.GridSweeper
max_batch_size: null
params: null
