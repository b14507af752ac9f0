# @package _global_
model: { hidden: [64, 64], activation: relu, dropout: 0.0, norm: null }
