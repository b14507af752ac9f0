# Hourly loads and oil temperature of an electricity transformer. path may be any other ETT file.
defaults:
  - timeseries
  - _self_

_target_: seedbed.data.ett.ETT
path: ${oc.env:SEEDBED_DATA,data}/ett/ETTh1.csv.gz
download: ett
time: date
target: [HUFL, HULL, MUFL, MULL, LUFL, LULL, OT]
horizon: 96
metric: mse
