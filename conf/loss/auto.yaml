_target_: null # null uses the task's default; or any class or function of (output, target)
# For classification. Null values are not passed to the loss.
label_smoothing: null
class_weights: null # balanced, or one number per class
