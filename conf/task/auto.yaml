_target_: null # null infers the task from the targets; or a subclass of a task
