"""Figures of a leaderboard's scores, differences, feature importances and training curves."""

from collections.abc import Iterator, Sequence

import numpy as np

from seedbed.report.comparison.leaderboards import Leaderboard
from seedbed.report.comparison.verdicts import Comparison
from seedbed.report.formatting import format_metric_name
from seedbed.report.render.charts import Axis, Figure, Panel, PanelGrid, Series, Strip, StripPlot
from seedbed.report.render.prediction_figures import build_prediction_figures
from seedbed.report.render.tables import group_comparisons
from seedbed.stats.ensemble_weights import NAIVE_BASELINES

MAX_PANEL_COUNT = 12
MAX_CURVE_COUNT = 25
MAX_FEATURE_COUNT = 25


def build_figures(leaderboard: Leaderboard) -> list[Figure]:
    """Return all figures of `leaderboard`, in display order."""
    if not leaderboard.scored:
        return list(build_training_curves(leaderboard))
    return [
        build_score_plot(leaderboard),
        *build_difference_plots(leaderboard),
        *build_importance_plots(leaderboard),
        *build_prediction_figures(leaderboard),
        *build_training_curves(leaderboard),
    ]


def build_score_plot(leaderboard: Leaderboard) -> StripPlot:
    """Plot the test score of every run of `leaderboard`."""
    entries = [*leaderboard.scored, *leaderboard.valid_baselines, *filter(None, [leaderboard.blend])]
    axis = _build_focused_axis([(entry.baseline in NAIVE_BASELINES, entry.test_scores) for entry in entries])
    strips = [Strip(entry.label, entry.kind, entry.test_scores) for entry in entries]
    quantity = format_metric_name(leaderboard.metric.name)
    note = "Each dot is one run, and the vertical bar is the mean. Baselines are grey."
    return StripPlot("scores", f"Test {quantity} of each run", note, strips, axis, f"test {quantity}")


def build_difference_plots(leaderboard: Leaderboard) -> Iterator[StripPlot]:
    """Yield a plot of the differences with their confidence intervals for each compared split of `leaderboard`."""

    def build_strip(comparison: Comparison) -> Strip:
        label, heading = comparison.b.label, f"{comparison.a.label} minus"
        if comparison.b is leaderboard.reference:
            label, heading = comparison.a.label, f"Relative to {comparison.b.label}"
        return Strip(label, comparison.verdict, [comparison.difference.value], comparison.interval, heading)

    x_label = f"difference in {format_metric_name(leaderboard.metric.name)}"
    for title, comparisons, caption in group_comparisons(leaderboard):
        ranges = [(any(e.baseline in NAIVE_BASELINES for e in (c.a, c.b)), list(c.interval)) for c in comparisons]
        axis = _build_focused_axis([(False, [0.0]), *ranges])
        name = "heldout-differences" if comparisons is leaderboard.heldout_comparisons else "differences"
        note = f"Green is significantly better, red significantly worse, and grey not significant. {caption}"
        strips = [build_strip(comparison) for comparison in comparisons]
        yield StripPlot(name, f"{title} with confidence intervals", note, strips, axis, x_label, has_zero_line=True)


def build_importance_plots(leaderboard: Leaderboard) -> Iterator[StripPlot]:
    """Yield the permutation importances of the best configuration of `leaderboard` that recorded them, if any."""
    for entry in leaderboard.scored:
        importances = [run.get("importance") for run in entry.runs if run.get("importance")]
        if not importances:
            continue
        strips = [Strip(name, "model", [run[name] for run in importances if name in run]) for name in importances[0]]
        strips.sort(key=lambda strip: -strip.mean)
        note = f"Change in the validation score of {entry.label} when one feature is permuted. Each dot is one run."
        if len(strips) > MAX_FEATURE_COUNT:
            note += f" The top {MAX_FEATURE_COUNT} of {len(strips)} features are shown."
        strips = strips[:MAX_FEATURE_COUNT]
        axis = Axis([0.0, *(value for strip in strips for value in strip.values)])
        metric = format_metric_name(entry.runs[0].get("trained_metric") or leaderboard.metric.name)
        x_label = f"{'decrease' if leaderboard.metric.higher_is_better else 'increase'} in validation {metric}"
        yield StripPlot("importance", "Permutation feature importance", note, strips, axis, x_label, has_zero_line=True)
        return


def build_training_curves(leaderboard: Leaderboard) -> Iterator[PanelGrid]:
    """Yield the loss and the primary metric by epoch, with one panel per configuration of `leaderboard`."""
    entries = [entry for entry in leaderboard.configurations if entry.runs]
    note = "Each line is one run."
    if len(entries) > MAX_PANEL_COUNT:
        note += f" The top {MAX_PANEL_COUNT} of {len(entries)} configurations are shown."
    for quantity in dict.fromkeys(["loss", leaderboard.metric.name]):
        panels = []
        for entry in entries[:MAX_PANEL_COUNT]:
            series = [
                Series(style, label, np.array(run.get_curve_epochs(split, quantity)), np.array(values, dtype=float))
                for split, style, label in (("train", "primary", "training"), ("val", "secondary", "validation"))
                for run in entry.runs[:MAX_CURVE_COUNT]
                if (values := run.get_curve(split, quantity))
            ]
            if series:
                panels.append(Panel(entry.label, series))
        if panels:
            name, y_label = "loss-curves" if quantity == "loss" else "metric-curves", format_metric_name(quantity)
            yield PanelGrid(name, f"Training curves: {y_label} by epoch", note, panels, "epoch", y_label)


def _build_focused_axis(rows: Sequence[tuple[bool, list[float]]]) -> Axis:
    """Return an axis for `rows` of (is_naive, values). Distant naive baselines, which would compress it, are off it."""
    core = [value for is_naive, values in rows if not is_naive for value in values]
    span = max(core) - min(core) or np.inf
    visible = [values for _, values in rows if min(core) - span <= np.mean(values) <= max(core) + span]
    return Axis(np.concatenate(visible))
