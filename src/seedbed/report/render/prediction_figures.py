"""Figures of the test predictions of a leaderboard's best configuration."""

from base64 import b64encode
from dataclasses import dataclass
from io import BytesIO

import numpy as np

from seedbed.metrics import GroundTruth, by_name
from seedbed.report.comparison.leaderboards import Leaderboard
from seedbed.report.render.charts import (
    MAX_POINT_COUNT,
    Axis,
    ConfusionMatrix,
    Figure,
    Panel,
    PanelGrid,
    Series,
    Strip,
    StripPlot,
)
from seedbed.report.render.forecast_figures import build_forecast_figures, sample_evenly

MAX_CLASS_COUNT = 20


@dataclass(frozen=True)
class Misclassification:
    """A test example that the model misclassified with high confidence."""

    observed: str
    predicted: str
    confidence: float
    image: str  # a base64-encoded PNG, for image data
    text: str


def build_prediction_figures(leaderboard: Leaderboard) -> list[Figure]:
    """Return the figures that suit the task of `leaderboard`, or none without stored predictions."""
    run = leaderboard.example_run
    if not run.has_array("test/predicted"):
        return []
    truth, predicted = run.read_truth("test"), leaderboard.scored[0].load_predictions(run, "test")
    if truth.task == "classification":
        return [build_confusion_matrix(leaderboard, truth, predicted)]
    if truth.task == "multilabel":
        return [build_label_scores(leaderboard, truth)]
    if run.get("kind") == "forecast" and (forecasts := build_forecast_figures(leaderboard, truth)):
        return forecasts
    trajectories = build_rul_trajectories(leaderboard) if run.get("kind") == "remaining_life" else []
    return [*trajectories, build_scatter_plot(leaderboard, truth, predicted)]


def build_confusion_matrix(leaderboard: Leaderboard, truth: GroundTruth, probabilities: np.ndarray) -> ConfusionMatrix:
    """Compare `probabilities` (rows, classes) with `truth`, for the classes with the most errors."""
    observed, predicted = truth.observed.astype(int), probabilities.argmax(1)
    labels = _get_class_labels(leaderboard, probabilities.shape[1])
    error_counts = np.bincount(observed[predicted != observed], minlength=len(labels))
    shown = np.sort(np.argsort(-error_counts, kind="stable")[:MAX_CLASS_COUNT])
    counts = np.array([np.bincount(predicted[observed == index], minlength=len(labels)) for index in shown])
    note = f"Test predictions of the first run of {leaderboard.scored[0].label}."
    if len(shown) < len(labels):
        note += f" The {len(shown)} classes with the most errors are shown."
    names = [labels[index] for index in shown]
    return ConfusionMatrix(
        "confusion", "Confusion matrix", note, names, counts[:, shown].tolist(), counts.sum(1).tolist()
    )


def build_label_scores(leaderboard: Leaderboard, truth: GroundTruth) -> StripPlot:
    """Plot the F1 score of each of the most frequent labels in the multilabel `truth`."""
    entry, labels = leaderboard.scored[0], _get_class_labels(leaderboard, truth.observed.shape[1])
    counts = np.nansum(truth.observed, axis=0).astype(int)
    shown = np.argsort(-counts, kind="stable")[:MAX_CLASS_COUNT]
    fingerprint = leaderboard.example_run.get("fingerprint", "test")
    runs = [run for run in entry.runs if run.get("fingerprint", "test") == fingerprint]
    predictions = [entry.load_predictions(run, "test")[:, shown] for run in runs]
    strips = []
    for column, label in enumerate(shown):
        label_truth = GroundTruth(truth.observed[:, [label]], truth.group, truth.task, weight=truth.weight)
        scores = [by_name("macro_f1").compute_score(label_truth, predicted[:, [column]]) for predicted in predictions]
        strips.append(Strip(f"{labels[label]} (n = {counts[label]:,})", "model", scores))
    note = (
        f"{entry.label} on the {len(shown)} most frequent labels, with n positive test examples. Each dot is one run."
    )
    return StripPlot("labels", "Test F1 score per label", note, strips, Axis([0, 1]), "test F1")


def load_misclassifications(leaderboard: Leaderboard) -> list[Misclassification]:
    """Return the misclassified test examples that the example run of `leaderboard` stored."""
    if not (leaderboard.scored and leaderboard.example_run.has_array("mistakes/row")):
        return []
    stored = leaderboard.example_run.read_arrays("test/observed", "test/predicted", "mistakes/row", "mistakes/input")
    labels, misclassifications = _get_class_labels(leaderboard, stored["test/predicted"].shape[1]), []
    for row, example in zip(stored["mistakes/row"], stored["mistakes/input"], strict=True):
        probabilities = stored["test/predicted"][row]
        image, text = ("", str(example)) if isinstance(example, str) else (_encode_png(example), "")
        observed, predicted = labels[stored["test/observed"][row]], labels[probabilities.argmax()]
        misclassifications.append(Misclassification(observed, predicted, float(probabilities.max()), image, text))
    return misclassifications


def build_rul_trajectories(leaderboard: Leaderboard) -> list[PanelGrid]:
    """Plot the RUL of a few machines of `leaderboard`, from the first split that has whole trajectories."""
    for split, label in (("test", "test"), ("heldout", "held-out"), ("val", "validation")):
        if not leaderboard.example_run.has_array(f"{split}/time"):
            continue
        truth = leaderboard.example_run.read_truth(split)
        time, predicted = leaderboard.example_run.read_arrays(f"{split}/time", f"{split}/predicted").values()
        panels, machine_ids, predicted = [], truth.group, truth.get_point_predictions(predicted)
        for machine_id in sample_evenly(np.flatnonzero(np.bincount(machine_ids) > 1).tolist()):
            rows = np.flatnonzero(machine_ids == machine_id)
            observed = Series("observed", "observed", time[rows], truth.observed[rows])
            estimate = Series("primary", leaderboard.scored[0].label, time[rows], predicted[rows])
            panels.append(Panel(f"{label} machine {machine_id + 1} of {machine_ids.max() + 1}", [observed, estimate]))
        if panels:
            note = f"Predictions of the first run of {leaderboard.scored[0].label}."
            return [PanelGrid("remaining-life", "Remaining useful life (RUL) over time", note, panels, "age", "RUL")]
    return []


def build_scatter_plot(leaderboard: Leaderboard, truth: GroundTruth, predicted: np.ndarray) -> PanelGrid:
    """Plot a sample of the test values `predicted` by the example run of `leaderboard` against `truth`."""
    observed, predicted = truth.observed.ravel(), truth.get_point_predictions(predicted).ravel()
    sample = np.random.default_rng(0).choice(len(observed), min(len(observed), MAX_POINT_COUNT), replace=False)
    limits = [np.nanmin(observed), np.nanmax(observed)]
    series = [
        Series("observed", "identity", limits, limits),
        Series("dots", leaderboard.scored[0].label, observed[sample], predicted[sample]),
    ]
    title = "Predicted versus observed test targets"
    note = f"Predictions of the first run of {leaderboard.scored[0].label}."
    if len(sample) < len(observed):
        note += f" A random sample of {len(sample)} of the {len(observed):,} targets is shown."
    return PanelGrid("predictions", title, note, [Panel("", series)], "observed", "predicted")


def _get_class_labels(leaderboard: Leaderboard, count: int) -> list[str]:
    return leaderboard.example_run.get("labels") or [str(index) for index in range(count)]


def _encode_png(image: np.ndarray) -> str:
    from PIL import Image  # imported lazily: only reports on images need it

    file = BytesIO()
    Image.fromarray(image[:3].transpose(1, 2, 0) if len(image) >= 3 else image[0]).save(file, "PNG")
    return b64encode(file.getvalue()).decode()
