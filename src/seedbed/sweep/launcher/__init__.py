"""Launchers run picklable callables in local worker processes, on Ray or under Slurm. They never import torch."""
