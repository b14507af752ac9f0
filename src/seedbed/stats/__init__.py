"""Confidence intervals, prediction intervals and ensemble weights. This package does not import torch."""
