batch_size: 128
shuffle: true
metric: null # the name of a built-in metric; null uses the task's default
val_size: 0.15 # a fraction or a count; 0 for no validation split
test_size: 0.15 # ignored if the files define a test split
fold: null # the zero-based index of a fold to hold out and score
folds: 5
split_seed: 0
