"""Ranking an external LightningModule by the values that it logs."""

import math
from typing import Any

from seedbed.metrics import BUILT_IN_METRICS, Logged, Metric, compute_scores
from seedbed.training.baselines import Baselines
from seedbed.training.evaluator import Evaluation
from seedbed.training.metric_selection import build_logged_metric, get_default_metric
from seedbed.training.scoring import Prediction
from seedbed.utils.console import print_once

# The logged names with an unambiguous direction, in order of preference.
HIGHER_IS_BETTER = (
    {"acc": True} | {name: metric.higher_is_better for name, metric in BUILT_IN_METRICS.items()} | {"loss": False}
)


def infer_metric_from_evaluations(evaluations: dict[str, Evaluation]) -> Metric | None:
    """Return a metric that `evaluations` provide, for a module without `metric=`. It only ranks finished runs."""
    evaluation = evaluations.get("test") or evaluations.get("val")
    if evaluation is None:
        return None
    if evaluation.prediction:
        return get_default_metric(evaluation.prediction.task)
    for name, higher_is_better in HIGHER_IS_BETTER.items():
        if name in evaluation.logged_values:
            return build_logged_metric(f"val/{name}", higher_is_better)
    return None


def match_logged_metric(
    metric: Logged, result: dict[str, Any], predictions: dict[str, Prediction], baselines: Baselines
) -> None:
    """If the logged `metric` equals a built-in metric of `predictions`, record that in `result`.

    The report can then compute its confidence intervals, and `baselines` are scored under its name.
    """
    logged_score = result["metrics"].get("test", {}).get(metric.name)
    if logged_score is None and "test" in result["metrics"]:
        logged_names = ", ".join(result["metrics"]["test"]) or "nothing"
        print_once(f"There is no test score: test_step must log test/{metric.name}, and it logs {logged_names}.")
    if logged_score is None or "test" not in predictions:
        return
    scores = compute_scores(BUILT_IN_METRICS, predictions["test"].ground_truth, predictions["test"].rows)
    for name, score in scores.items():
        builtin = BUILT_IN_METRICS[name]
        if math.isclose(score, logged_score, rel_tol=1e-5) and builtin.higher_is_better == metric.higher_is_better:
            result["metric_definition"]["same_as"] = name
            for baseline, by_split in baselines.predictions.items():
                for split, prediction in by_split.items():
                    if math.isfinite(baseline_score := prediction.compute_score(builtin)):
                        result["baselines"][baseline][split][metric.name] = baseline_score
            return
