# @package model
# A transformer without positional encoding, which is invariant to the order of the steps.
defaults:
  - /model/transformer@_here_
  - _self_

positions: none
