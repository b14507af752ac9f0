_target_: seedbed.tasks.losses.CrossEntropy
label_smoothing: 0.0
class_weights: null # balanced, or one number per class
