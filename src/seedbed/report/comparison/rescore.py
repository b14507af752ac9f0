"""`--metric`: replace the primary metric of finished runs, using their stored predictions or scores."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace

from seedbed.errors import UserError
from seedbed.metrics import BUILT_IN_METRICS, Metric
from seedbed.results.runs import Run


def rescore_runs(runs: Sequence[Run], name: str, higher_is_better: bool | None = None) -> list[Run]:
    """Return `runs` with the metric `name` as the primary one. Their best epochs do not change.

    `higher_is_better` is required for a metric that is not built in.
    """
    if name in BUILT_IN_METRICS and higher_is_better not in (None, BUILT_IN_METRICS[name].higher_is_better):
        raise UserError(f"--better contradicts the direction of --metric {name}. Remove --better.")
    return [_rescore_run(run, name, higher_is_better) if run.status == "finished" else run for run in runs]


def _rescore_run(run: Run, name: str, higher_is_better: bool | None) -> Run:
    has_predictions = name in BUILT_IN_METRICS and run.has_array("test/predicted")
    if run.get("metric") == name and higher_is_better is None and (run.builtin_metric or not has_predictions):
        return run
    record = copy.deepcopy(run.record) | {"metric": name, "trained_metric": run.get("metric")}
    if has_predictions:
        _add_scores(run, BUILT_IN_METRICS[name], record)
        return replace(run, record=record | {"metric_definition": BUILT_IN_METRICS[name].get_definition()})

    scores = run.get("metrics", "val" if run.is_untested else "test") or {}
    if scores.get(name) is None:
        available = dict.fromkeys([*scores, *(BUILT_IN_METRICS if run.has_array("test/predicted") else ())])
        raise UserError(f"--metric {name} is not available for {run.directory}. Choose from: {', '.join(available)}.")
    if name in BUILT_IN_METRICS:
        higher_is_better = BUILT_IN_METRICS[name].higher_is_better
    if higher_is_better is None:
        raise UserError(f"The direction of --metric {name} is unknown. Add --better higher or --better lower.")
    record["metric_definition"] = {"kind": "stored", "name": name, "higher_is_better": higher_is_better}
    record["baselines"] = {
        other: by_split for other, by_split in run.baselines.items() if name in by_split.get("test", {})
    }
    return replace(run, record=record)


def _add_scores(run: Run, metric: Metric, record: dict) -> None:
    if run.get("predicted_classes") and metric.name in ("auroc", "log_loss"):
        raise UserError(f"--metric {metric.name} needs probabilities, and {run.directory} has only predicted classes.")
    baselines = record.get("baselines") or {}
    sources = {"predicted": record["metrics"]} | {f"baseline/{name}": scores for name, scores in baselines.items()}
    is_custom_metric = run.get("metric") == metric.name and not run.builtin_metric  # it only shares the name
    for split in list(record["metrics"]):
        unscored = [
            source
            for source, scores in sources.items()
            if split in scores and (metric.name not in scores[split] or is_custom_metric)
        ]
        if not (unscored and run.has_array(f"{split}/observed")):
            continue
        truth = run.read_truth(split)
        try:
            metric.validate_targets(truth)
        except UserError as error:
            raise UserError(f"{run.directory}: {str(error).replace('metric=', '--metric ')}") from None
        for source in unscored:
            for predicted in run.read_arrays(f"{split}/{source}").values():
                score = metric.compute_score(truth, predicted)
                sources[source][split][metric.name] = score if math.isfinite(score) else None
    # A large run stores no baseline predictions, so drop the baselines that lack this score.
    record["baselines"] = {
        name: by_split for name, by_split in baselines.items() if metric.name in by_split.get("test", {})
    }
