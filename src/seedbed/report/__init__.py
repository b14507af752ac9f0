"""Leaderboards, significance tests and reports from finished runs. This package does not import torch."""
