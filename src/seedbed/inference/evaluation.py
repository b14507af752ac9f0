"""`seedbed evaluate`: scoring trained runs on new labelled data.

Each run is copied with the new data as its test split, and the copies get a standard report. They keep their
validation results, so the best configuration and the blend's weights remain those that `predict` uses.
"""

import math
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from seedbed.baselines.stored import load_baselines
from seedbed.errors import UserError
from seedbed.inference.overlap import Overlap, find_overlap, merge_overlaps
from seedbed.inference.predictor import Predictor
from seedbed.inference.reader import DIFFERENT_EXAMPLES_MESSAGE, InputReader, InputSource, resolve_source
from seedbed.inference.selection import ModelReference, build_selection
from seedbed.metrics import FunctionMetric, Metric, by_name
from seedbed.report.build import load_leaderboard, write_report
from seedbed.results import files
from seedbed.results.outputs import write_outputs
from seedbed.results.runs import Run
from seedbed.training.artifacts.checkpoint import TrainedModel, load_model
from seedbed.training.artifacts.prediction_files import compute_coverage, predict_bounds
from seedbed.training.artifacts.prediction_tables import write_test_table
from seedbed.training.artifacts.result import compute_finite_scores
from seedbed.training.artifacts.signatures import SIGNATURES
from seedbed.training.artifacts.split_hashes import hash_examples
from seedbed.training.scoring import Prediction
from seedbed.utils.console import console
from seedbed.utils.hashing import compute_hash


def evaluate_runs(directory: Path, inputs: InputSource, output_directory: Path, trust_code: bool = False) -> None:
    """Print the leaderboard of the runs in `directory` on `inputs`, and write its report to `output_directory`."""
    leaderboard, notes = load_leaderboard(directory)
    source = resolve_source(inputs)
    runs = [run for entry in leaderboard.configurations for run in entry.runs + entry.failed_runs]
    blend_references = build_selection(leaderboard.blend).references if leaderboard.blend else []
    reader = InputReader(lambda data: data.load_labelled(source), blend_references)
    overlap = exclude_training_data([run for run in runs if run.status == "finished"], reader, trust_code)
    console.print("\n  ".join([f"Evaluating {directory}. Below, 'test' means the new data.", *notes, *reader.notes]))

    runs_with_baselines = {run for entry in leaderboard.baselines for run in entry.runs}
    with tempfile.TemporaryDirectory() as temporary_directory:
        for index, run in enumerate(runs):
            copy_directory = Path(temporary_directory, str(index))
            copy_directory.mkdir()
            for name in (files.JOB, files.RESULT, files.ERROR):
                if (run.directory / name).exists():
                    shutil.copy(run.directory / name, copy_directory)
            if run.status == "finished":
                model = load_model(run.directory / files.MODEL, trust_code)
                baselines = list(load_baselines(run.directory)) if run in runs_with_baselines else []
                with_table = run is leaderboard.example_run
                rescore_run(run, model, baselines, reader, copy_directory, overlap, with_table)
        title = source[0].name if isinstance(source, list) else "new data"
        if overlap.excluded.all():
            title += ", which the models were trained on"
        write_report([Path(temporary_directory)], output_directory, names={leaderboard.title: title})

    if leaderboard.blend and not overlap.no_verdict_reasons:
        predictor = Predictor(directory, trust_code, use="blend")
        if predictor.intervals:
            blend = predictor.predict_average(reader)
            coverage = compute_coverage(blend, **predict_bounds(blend, predictor.intervals))
            console.print(f"The blend's 90% prediction intervals cover {coverage:.1%} of the new values.")


def exclude_training_data(runs: Sequence[Run], reader: InputReader, trust_code: bool) -> Overlap:
    """Make `reader` exclude every example that any of `runs` was trained or tuned on, unless none would remain."""
    overlaps = []
    for run in {get_training_data_key(run): run for run in runs}.values():
        model = load_model(run.directory / files.MODEL, trust_code)
        overlaps.append(find_overlap(run, model, *reader.read_examples(model)))
    if len({len(overlap.excluded) for overlap in overlaps}) > 1:
        raise UserError(DIFFERENT_EXAMPLES_MESSAGE)
    overlap = merge_overlaps(overlaps)
    if not overlap.excluded.all():
        reader.example_mask = ~overlap.excluded
    return overlap


def get_training_data_key(run: Run) -> str:
    """Return a key that `run` shares with the runs that were trained and tuned on the same examples."""
    settings = {key: value for key, value in run.record["settings"].items() if key.startswith("data.")}
    fingerprints = [run.get("fingerprint", name) for name in ("data", "val")]
    has_signatures = (run.directory / SIGNATURES).exists()
    return compute_hash(settings, fingerprints, run.get("fold"), run.get("refit"), has_signatures)


def rescore_run(
    run: Run,
    model: TrainedModel,
    baselines: list[str],
    reader: InputReader,
    output_directory: Path,
    overlap: Overlap,
    with_table: bool,
) -> None:
    """Write to `output_directory` the result of `run`, whose `model` and `baselines` predict the input of `reader`.

    `overlap` supplies the report's notes. `with_table` also writes predictions.csv, for the forecast plot.
    """
    checkpoint = run.directory / files.MODEL
    test = reader.predict(model, ModelReference(checkpoint))
    metric = get_evaluation_metric(run, model, test)
    metric.validate_targets(test.ground_truth)
    record: dict = run.record | {"metric": metric.name, "metric_definition": metric.get_definition(), "baselines": {}}
    record["fingerprint"] = run.record["fingerprint"] | {"test": hash_examples(test.data, test.examples)}
    record["sizes"] = run.record["sizes"] | {"test": len(test.examples)}
    record["data_notes"] = [*run.data_notes, *overlap.get_notes()]
    record["no_verdict_reasons"] = overlap.no_verdict_reasons
    for key in ("intervals", "order_test"):
        record.pop(key, None)

    def merge_with_validation(prediction: Prediction, stored_scores: dict, source: str) -> tuple[dict, dict]:
        """Return the scores and rows by split: `prediction` for test, and those stored under `source` for val."""
        scores = {"val": stored_scores["val"]} if "val" in stored_scores else {}
        rows = {"test": prediction.rows}
        if run.has_array(key := f"val/{source}"):
            rows["val"] = run.read_arrays(key)[key]
        return scores | {"test": compute_finite_scores(prediction, metric)}, rows

    record["metrics"], predicted = merge_with_validation(test, run.record["metrics"], "predicted")
    baseline_rows = {}
    for name in baselines:
        if stored_scores := run.get("baselines", name):
            baseline = test.replace_values(reader.predict(model, ModelReference(checkpoint, name)).values)
            scores, baseline_rows[name] = merge_with_validation(baseline, stored_scores, f"baseline/{name}")
            record["baselines"][name] = scores

    bounds = {}
    if model.intervals:
        bounds = predict_bounds(test, model.intervals)
        record["intervals"] = {"level": model.intervals["level"], "coverage": compute_coverage(test, **bounds)}
    if with_table:
        write_test_table(test, bounds, output_directory)
    truths = {split: test.ground_truth if split == "test" else run.read_truth(split) for split in predicted}
    extra = {f"test/{name}": values for name, values in test.data.get_extra_arrays(test.examples).items()}
    outputs_path = output_directory / files.OUTPUTS
    write_outputs(outputs_path, truths, predicted, baseline_rows, metric, extra, max_baseline_bytes=math.inf)
    files.write_json(output_directory / files.RESULT, record)


def get_evaluation_metric(run: Run, model: TrainedModel, prediction: Prediction) -> Metric:
    """Return the primary metric of `run` and its `model`. For a logged value, use the default of `prediction.task`."""
    if isinstance(model.components.metric, FunctionMetric):
        return model.components.metric
    return run.builtin_metric or by_name(prediction.task.metric_names[0])
