# Walmart's weekly unit sales for 10 stores x 3 categories. path may also be a directory of the raw competition files.
defaults:
  - timeseries
  - _self_

_target_: seedbed.data.timeseries.M5
path: ${oc.env:SEEDBED_DATA,data}/m5/m5_weekly.csv
download: m5
time: week_start
target: units
series: [store_id, cat_id]
past: [avg_price]
future: [snap_days, event_days]
window: 26
scaling: window
level_window: 8
level_weight: 1.0
epoch_examples: all
test_from: "2015-05-17"
val_size: 26
batch_size: 64
