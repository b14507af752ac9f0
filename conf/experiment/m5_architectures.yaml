# @package _global_
# Five architectures on the weekly panel.
defaults:
  - _m5_course
  - _self_

hydra:
  sweeper:
    params:
      model: mlp,cnn,rnn,lstm,transformer
