# @package _global_
model: { hidden: [128, 64], activation: relu, dropout: 0.2, norm: null }
