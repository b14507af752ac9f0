# The metric that data.metric names, or else the task's default.
_target_: null
