_target_: heat.relative_l2
