# For images and recordings, a cosine decay over the epochs. For other data, a constant learning rate.
_target_: seedbed.tasks.optimization.AsTheDataSuggests
