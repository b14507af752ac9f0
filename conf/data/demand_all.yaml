# Daily sales of 50 items in 10 stores.
defaults:
  - timeseries
  - _self_

path: ${oc.env:SEEDBED_DATA,data}/store-item-demand/train.csv.gz
download: demand
time: date
target: sales
series: [store, item]
window: 28
scaling: window
level_weight: 1.0
val_size: 0.15
test_size: 0.15
batch_size: 512
epoch_examples: all
