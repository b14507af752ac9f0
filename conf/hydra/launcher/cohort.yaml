_target_: hydra_plugins.seedbed_sweeps.CohortLauncher
engine: local
workers: null # one per core, or up to four per GPU (one in exclusive-process mode), limited by the available memory
