# One series of demand_all.
defaults:
  - demand_all
  - _self_

only: { store: 1, item: 1 }
batch_size: 64
