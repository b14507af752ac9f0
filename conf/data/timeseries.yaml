defaults:
  - _common
  - _table
  - _forecast_table
  - _self_

_target_: seedbed.data.timeseries.TimeSeries
path: ??? # CSV, TSV, Parquet or xlsx
time: ??? # a column, or a pair such as [Date,Time]
target: ??? # a column, or a list of columns of which each is a series
series: [] # columns that identify a series
past: [] # covariates known only up to the forecast origin
future: [] # covariates known in advance for the target dates
static: [] # covariates that never change within a series
horizon: 1

# A null value is derived from the frequency, the horizon and the amount of data, and is printed.
season: null # the seasonal period in steps, for MASE and the classical baselines
split: date # date: one cutoff for all series; series: the last values of each series
val_size: null # a fraction of the dates, or a count; 0 for no validation split
test_size: null
val_from: null # the first target date of the split, instead of its size
test_from: null
train_flag: null # or a column that is true for the rows before the test split
max_origins: null # the approximate number of evenly spaced forecast origins per scored split; null uses all
pretrained: null # amazon/chronos-2, or a directory with it: an additional baseline (requires the chronos extra)

# Network inputs. The baselines and the scored targets do not depend on these keys.
window: null
batch_size: null
epoch_examples: null # a number, or all
scaling: seasonal # predict the residual of the series level and seasonal pattern; or window, by_size, series, global
seasons: null # periods such as [7,364]
level_window: null # the number of recent steps that define the series level
level_weight: 0.5 # weight each example's loss by its scale to this power
calendar: true # add the target's hour, weekday and position in the month and year as covariates
series_embedding: true # add a learned embedding of the series ID
context_width: 64 # of the dense layers that combine the covariates with the model's output
