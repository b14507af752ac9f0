"""The terminal summary of a single run."""

from pathlib import Path

from seedbed.metrics import Metric
from seedbed.report.comparison.baselines import get_baseline_failure
from seedbed.report.formatting import format_metric_name, format_number
from seedbed.report.render.diagnoses import REMEDIES, diagnose_run, find_unbeaten_baselines
from seedbed.report.render.tables import Table
from seedbed.report.render.terminal import create_plain_console, print_data_notes, print_table
from seedbed.results.runs import Run, read_run

SPLIT_LABELS = {"train": "train", "val": "validation", "heldout": "held-out", "test": "test"}


def print_run_summary(run_directory: Path, sweep_command: str) -> None:
    """Print the scores and diagnoses of the run in `run_directory`, and suggest `sweep_command` for more seeds."""
    run, console = read_run(run_directory), create_plain_console()
    if run.status in ("failed", "unfinished"):
        console.print(f"The run in {run_directory} has no result. {run.failure_reason}", style="red")
        return
    console.print()
    for label, text in _format_fields(run).items():
        console.print(f"{label:<12}{text}")
    if run.baselines and run.metric and run.get("metrics", "test", run.metric.name) is not None:
        print_table(console, _build_baseline_table(run, run.metric))
    print_data_notes(console, run.data_notes)
    console.print()
    for name in run.baselines:
        if reason := get_baseline_failure(name, run):
            console.print(f"The baseline {name} failed: {reason}.", style="yellow")
    for diagnosis in diagnose_run(run):
        baselines = f" ({', '.join(find_unbeaten_baselines(run))})" if "naive" in diagnosis else ""
        console.print(f"{diagnosis.capitalize()}{baselines}. {REMEDIES[diagnosis]}", style="yellow")
    if run.is_untested:
        console.print("The test split was not used (test=false).")
    elif run.status == "finished":
        console.print("A significance test needs more than one seed. To test the differences, run:")
        console.print(f"  {sweep_command}", style="bold")


def _format_fields(run: Run) -> dict[str, str]:
    sizes = run.get("sizes") or {}
    counts = [f"{sizes[split]:,} {label}" for split, label in SPLIT_LABELS.items() if split in sizes]
    fields = {"examples": ", ".join(counts)}
    if (parameter_count := run.get("parameters")) is not None:
        fields["parameters"] = f"{parameter_count:,}"
    for split, label in SPLIT_LABELS.items():
        scores = (run.get("metrics", split) or {}).items()
        fields[label] = ", ".join(f"{format_metric_name(name)} {format_number(value)}" for name, value in scores)
    if run.status != "diverged" and (best_epoch := run.get("kept_epoch")):
        fields["best epoch"] = f"{best_epoch} of {run.get('epochs')}"
        if run.get("kept_lr") is not None:
            fields["best epoch"] += f", at learning rate {run.get('kept_lr'):.3g}"
    if (coverage := run.get("intervals", "coverage")) is not None:
        level = run.get("intervals", "level")
        fields["coverage"] = f"{level:.0%} prediction intervals cover {coverage:.1%} of the test targets"
    order_scores = (run.get("order_test") or {}).items()
    fields["order test"] = ", ".join(f"{order} {format_number(score)}" for order, score in order_scores)
    ranking = sorted((run.get("importance") or {}).items(), key=lambda item: -item[1])
    fields["importance"] = ", ".join(f"{name} {format_number(value, ranking[0][1])}" for name, value in ranking[:5])
    fields["files"] = str(run.directory)
    return {label: text for label, text in fields.items() if text}


def _build_baseline_table(run: Run, metric: Metric) -> Table:
    model = f"model={run.get('choices', 'model')}"
    scores = {model: run.record["metrics"], **run.baselines}
    splits = [split for split in SPLIT_LABELS if metric.name in scores[model].get(split, {})]
    values = {name: [scores[name].get(split, {}).get(metric.name) for split in splits] for name in scores}
    names = sorted(values, key=lambda name: (values[name][-1] is None, metric.to_sort_key(values[name][-1] or 0.0)))
    rows = [[name, *(format_number(value, values[model][-1]) for value in values[name])] for name in names]
    styles = ["winner" if name == model else "baseline" for name in names]
    header = ["name", *(SPLIT_LABELS[split] for split in splits)]
    return Table(f"Comparison with the baselines ({format_metric_name(metric.name)})", header, rows, styles)
