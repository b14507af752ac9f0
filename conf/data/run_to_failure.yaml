defaults:
  - _common
  - _table
  - _self_

_target_: seedbed.data.run_to_failure.RunToFailure
path: ??? # a table of unit, time and sensors
unit: unit
time: time
failed: null # a column that is true for units that failed; the others are censored. null: all failed
sensors: null # null uses every other numeric column
ignore: [] # columns to exclude from the sensors
conditions: null # columns that define the operating regime; sensors are scaled per regime
window: 30
cap: null # the upper limit of the remaining useful life (RUL) target
pad: true # also train on histories shorter than the window, with padding
age: true # add the unit's age as a channel
drift: 0 # N > 0 adds each sensor's change relative to the unit's first N rows
scale_target: true
clip: true # clip predictions to [0, cap]
