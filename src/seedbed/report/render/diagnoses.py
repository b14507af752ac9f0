"""Diagnose training problems from a run's scores and loss curves."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from seedbed.results.runs import Run
from seedbed.stats.ensemble_weights import NAIVE_BASELINES

OVERFIT_LOSS_RATIO = 1.15  # final validation loss / minimum validation loss
IMPROVING_LOSS_RATIO = 0.99  # minimum validation loss / its minimum before the last 20% of the epochs

REMEDIES = {
    "diverged": "The loss became NaN or infinite. Decrease optimizer.lr, or set trainer.gradient_clip_val=1.",
    "no better than a naive baseline": "Check optimizer.lr, the inputs and any edit to the training step.",
    "overfitted": "The validation loss increased while the training loss decreased. Try dropout or weight decay.",
    "still improving at the last epoch": "Increase trainer.max_epochs.",
}


def diagnose_run(run: Run) -> list[str]:
    """Return the keys of REMEDIES that apply to `run`."""
    if run.status == "diverged":
        return ["diverged"]
    diagnoses = ["no better than a naive baseline"] if find_unbeaten_baselines(run) else []
    train, val = (get_losses_by_epoch(run, split) for split in ("train", "val"))
    if len(val) > 1 and train and min(val.values()) > 0:  # a custom loss may be negative
        best_epoch, last_epoch = min(val, key=val.__getitem__), max(val)
        final_start = last_epoch - max(last_epoch // 5, 1)
        final = [loss for epoch, loss in val.items() if epoch > final_start]
        earlier = [loss for epoch, loss in val.items() if epoch <= final_start]
        train_at_best, train_at_end = np.interp([best_epoch, last_epoch], list(train), list(train.values()))
        is_best_at_end = best_epoch > last_epoch - max(last_epoch // 10, 1)
        # Every final epoch must exceed the threshold, so that one noisy epoch does not count as overfitting.
        if min(final) > OVERFIT_LOSS_RATIO * val[best_epoch] and train_at_end < train_at_best:
            diagnoses.append("overfitted")
        elif is_best_at_end and val[best_epoch] < IMPROVING_LOSS_RATIO * min(earlier, default=0):
            diagnoses.append("still improving at the last epoch")
    return diagnoses


def get_losses_by_epoch(run: Run, split: str) -> dict[int, float]:
    """Return the loss of `run` on `split` for each epoch that has one."""
    pairs = zip(run.get_curve_epochs(split, "loss"), run.get_curve(split, "loss"), strict=True)
    return {epoch: loss for epoch, loss in pairs if loss is not None}


def find_unbeaten_baselines(run: Run) -> list[str]:
    """Return the naive baselines whose test score is at least as good as that of `run`."""
    metric = run.metric
    if not metric or (score := run.get("metrics", "test", metric.name)) is None:
        return []
    baseline_scores = {
        name: run.get("baselines", name, "test", metric.name)
        for name in sorted(NAIVE_BASELINES)
        if name in run.baselines
    }
    return [
        name
        for name, baseline_score in baseline_scores.items()
        if baseline_score is not None and metric.to_sort_key(score) >= metric.to_sort_key(baseline_score)
    ]


def summarize_diagnoses(runs: Sequence[Run], failed_runs: Sequence[Run]) -> str:
    """Count the diagnoses of one configuration's finished `runs` and the causes of its `failed_runs`."""
    counts = Counter(map(_describe_failure, failed_runs))
    counts.update(diagnosis for run in runs for diagnosis in diagnose_run(run))
    total = len(runs) + len(failed_runs)
    return "; ".join(f"{count} of {total} {diagnosis}" for diagnosis, count in counts.items())


def _describe_failure(run: Run) -> str:
    if run.status == "finished":
        return f"without a {'validation' if run.is_untested else 'test'} score"
    return f"{run.status} ({run.failure_reason})" if run.failure_reason else run.status
