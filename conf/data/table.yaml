defaults:
  - _common
  - _table_examples
  - _self_

_target_: seedbed.data.table.Tabular
path: ??? # a table with a row for each example, or a directory with train.csv, test.csv and optionally val.csv
target: ??? # a column, or a list of them
ignore: [] # columns to exclude from the inputs
keep: [] # columns to use as inputs although they look like IDs, or are the group or time column
categorical: [] # numeric columns to treat as categories, such as postcodes
group: null # a column such as the patient ID: rows with the same value stay in one split
time: null # a column for a chronological split: the latest rows are the test split
independent: false # true disables the detection of near-duplicates, entity columns and a time column
batch_size: null # null derives it from the number of rows
