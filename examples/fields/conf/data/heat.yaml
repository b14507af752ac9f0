defaults:
  - _common
  - _self_

_target_: heat.Heat
examples: 300
side: 8
batch_size: 16
