# @package _global_
model: { hidden: [32], activation: relu, dropout: 0.0, norm: null }
