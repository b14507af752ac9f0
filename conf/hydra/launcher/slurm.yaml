_target_: hydra_plugins.seedbed_sweeps.CohortLauncher
engine: slurm
cluster: slurm # or local, to try it without Slurm
workers: 4 # concurrent Slurm jobs
# The remaining keys are passed to submitit's update_parameters.
cpus_per_task: 1
gpus_per_node: null # with trainer=gpu, as many as trainer.devices
mem_gb: 4
timeout_min: 240
slurm_partition: null
