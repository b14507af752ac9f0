_target_: heat.Stencil
width: 8
