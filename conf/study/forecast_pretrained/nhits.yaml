# @package _global_
defaults:
  - /study/forecast/nhits@_global_
