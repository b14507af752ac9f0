"""Metrics, and the ground truth that they score against. This package does not import torch."""

from seedbed.metrics.definitions import (
    BUILT_IN_METRICS,
    CLASSIFICATION_TASKS,
    FunctionMetric,
    GroundTruth,
    Logged,
    Metric,
    broadcast_to_quantiles,
    by_name,
    compute_scores,
    instantiate_metric,
)

__all__ = [
    "BUILT_IN_METRICS",
    "CLASSIFICATION_TASKS",
    "FunctionMetric",
    "GroundTruth",
    "Logged",
    "Metric",
    "by_name",
    "broadcast_to_quantiles",
    "instantiate_metric",
    "compute_scores",
]
