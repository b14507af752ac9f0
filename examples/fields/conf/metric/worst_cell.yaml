_target_: heat.worst_cell
higher_is_better: false
