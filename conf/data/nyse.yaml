# Daily trading volume on the New York Stock Exchange, 1962-1986, shipped with the package.
defaults:
  - timeseries
  - _self_

path: ${samples:}/nyse/NYSE.csv
time: date
target: log_volume
past: [DJ_return, log_volatility]
train_flag: train
window: 5
scaling: global
epoch_examples: all
val_size: 0.1
metric: r2
batch_size: 64
