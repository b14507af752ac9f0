defaults:
  - _common
  - _table_examples
  - _self_

_target_: seedbed.data.recordings.Recordings
path: ??? # a table or .ts file, or a directory with one named train and one named test
recording: recording # the column, or columns, that identify a recording; null if each row is one recording, in columns t0, t1, ...
time: null # the column that orders a recording's rows; null keeps the file order
label: label # a column, or a list of them
subject: null # a group column, such as the person, that no split divides; null detects it, false disables it
channels: null # null uses every other numeric column that varies within a recording, except timestamps and counters
length: null # the input length in steps; null uses the longest training recording, unless it is an outlier
align: pad # pad: left-pad shorter recordings; stretch: interpolate them
val_size: null # a fraction or a count; null is 0.15, or 0 if that is fewer than 20 recordings
batch_size: null # null derives it from the number of recordings
