# One model over several GPUs or CPU processes. data.batch_size is per process.
defaults:
  - default
  - _self_

strategy: ddp_spawn
devices: 2
