_target_: hydra_plugins.seedbed_sweeps.CohortLauncher
engine: ray
address: null # $RAY_ADDRESS, a cluster running on this machine, or else a new local one
workers: null # concurrent workers; null is as many as the cluster's resources allow
cpus: 1 # per worker
gpus: null # per worker: one if the cluster has any. With 0.25, four workers share a GPU
