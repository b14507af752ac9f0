"""Run directories with synthetic predictions, in the layout that training writes."""

import csv
import json
from hashlib import sha256

import numpy as np

from seedbed.metrics import GroundTruth, compute_scores
from seedbed.report.build import get_winner, load_leaderboard, write_report
from seedbed.results.files import ERROR, FORMAT, JOB, OUTPUTS, PREDICTIONS, RESULT
from seedbed.results.outputs import write_outputs

LABELS = ["coat", "shirt", "bag"]
HISTORY = {"train/loss": [1.0, 0.6, 0.5, 0.45, 0.4], "val/loss": [1.0, 0.7, 0.6, 0.61, 0.62]}
DATE_COUNT = 53


def run_report(directory, *others, **options):
    write_report([directory, *others], directory, **options)
    return json.loads((directory / "report.json").read_text())


def get_winning_runs(directory):
    leaderboard, _ = load_leaderboard(directory)
    return [run.directory for run in get_winner(leaderboard, directory).runs]


def get_verdicts(report, key="comparisons"):
    return {(c["a"], c["b"]): c["verdict"] for c in report[key]}


def get_groups(report):
    return {group["name"]: group for group in report["groups"]}


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"format": 1} | content))


def hash_values(*values):
    return sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def create_generator(*values):
    return np.random.default_rng(int(hash_values(*values)[:12], 16))


def compute_score(observed, predicted):
    truth = GroundTruth(observed, np.arange(len(observed)), "classification" if predicted.ndim == 2 else "regression")
    return compute_scores(["accuracy", "macro_f1", "rmse", "mae"], truth, predicted)


def make_run(
    root,
    model="mlp",
    seed=1,
    error=1.0,
    *,
    val_error=None,
    kind="arrays",
    size=240,
    fold=None,
    validation=True,
    baselines=None,
    settings=None,
    status="finished",
    data="toy",
    code="c0de000",
    labels=LABELS,
    val_targets="usual",
    **extra,
):
    """Write one run under `root`. `error` is its error scale, and `baselines` maps names to error scales."""
    overrides = settings or {}
    job = {
        "seed": seed,
        "choices": {"data": data, "model": model, "optimizer": "adam"},
        "settings": {"model._target_": f"nets.{model}", "data.path": data, "optimizer.lr": 0.001} | overrides,
        "overrides": [
            f"data={data}",
            f"model={model}",
            *(f"{key}={value}" for key, value in overrides.items()),
            f"seed={seed}",
        ],
        "fingerprint": {
            "job": hash_values(model, seed, fold, overrides, data, code),
            "data": hash_values(data),
            "code": code,
        },
    } | ({} if fold is None else {"fold": fold})
    directory = root / job["fingerprint"]["job"][:12]
    write_json(directory / JOB, job)
    if status == "failed":
        (directory / ERROR).write_text("Out of memory\nTraceback ...")
    if status in ("failed", "unfinished"):
        return directory

    is_classification = kind in ("images", "text")
    splits = ["test"] + ["val"] * validation + ["heldout"] * (fold is not None)
    result = job | {
        "status": status,
        "task": "classification" if is_classification else "regression",
        "kind": kind,
        "metric": "accuracy" if is_classification else "rmse",
        "parameters": 1234,
        "sizes": {"train": 4 * size} | dict.fromkeys(splits, size),
        "metrics": {},
        "baselines": {},
        "kept_epoch": 3,
        "kept_lr": 0.001,
        "epochs": 5,
        "seconds": {"train": 1.5, "total": 2.0},
        "history": {key: values for key, values in HISTORY.items() if validation or "val" not in key},
    }
    result["fingerprint"] |= {"val": hash_values(data, fold, val_targets)} if validation else {}
    result["fingerprint"] |= {"test": hash_values(data, size), "heldout": hash_values(data, fold)}
    if is_classification:
        result["labels"] = labels
    if status == "finished":
        arrays = {}
        for split in splits:
            target_generator = create_generator(data, split, None if split == "test" else fold)
            observed = (
                target_generator.integers(len(labels), size=size)
                if is_classification
                else target_generator.normal(20, 5, size)
            )
            split_error = val_error if split == "val" and val_error else error
            predicted = _predict(observed, split_error, create_generator(job["fingerprint"]["job"], split), len(labels))
            arrays |= {f"{split}/observed": observed, f"{split}/predicted": predicted}
            arrays |= _build_unit_arrays(kind, split, size)
            result["metrics"][split] = compute_score(observed, predicted)
            for name, baseline_error in (baselines or {}).items():
                predicted = _predict(observed, baseline_error, create_generator(name, fold, split), len(labels))
                arrays[f"{split}/baseline/{name}"] = predicted
                result["baselines"].setdefault(name, {})[split] = compute_score(observed, predicted)
        np.savez(
            directory / OUTPUTS,
            **arrays | (_build_misclassification_arrays(kind, arrays, labels) if is_classification else {}),
        )
        if kind == "forecast":
            _write_forecasts(directory, arrays, labels)
    write_json(directory / RESULT, result | extra)
    return directory


def make_sweep(root, errors, seeds=(1, 2, 3), **options):
    """Write one configuration per item of `errors`, which maps a model name to its error scale."""
    return [make_run(root, model, seed, error, **options) for model, error in errors.items() for seed in seeds]


def store_run(root, model, seed, truth, predicted, metric, baselines=None, **extra):
    """Write a run whose validation and test predictions are `predicted`. With `truth=None` it has no outputs.npz."""
    directory = root / f"{model}-{seed}"
    record = {
        "seed": seed,
        "status": "finished",
        "choices": {"data": "toy", "model": model},
        "settings": {"model._target_": model},
        "overrides": [f"model={model}"],
        "fingerprint": {"job": hash_values(model, seed), "data": "toy", "code": model},
        "metric": metric and metric.name,
        "metric_definition": metric and metric.get_definition(),
        "kind": "custom",
    }
    if truth is not None:

        def for_both_splits(value):
            return {"val": value, "test": value}

        def score_splits(rows):
            return for_both_splits(
                compute_scores(["rmse"], truth, rows) | {metric.name: metric.compute_score(truth, rows)}
            )

        baselines = baselines or {}
        record["fingerprint"] |= for_both_splits("targets")
        record |= {"kind": "arrays", "metrics": score_splits(predicted)}
        record["baselines"] = {name: score_splits(rows) for name, rows in baselines.items()}
        by_split = {name: for_both_splits(rows) for name, rows in baselines.items()}
        write_outputs(directory / OUTPUTS, for_both_splits(truth), for_both_splits(predicted), by_split, metric)
    write_json(directory / RESULT, record | {"format": FORMAT} | extra)
    return directory


def _predict(observed, error, generator, class_count):
    if observed.dtype.kind == "f":
        return observed + generator.normal(0, error, len(observed))
    odds = np.exp(2 * np.eye(class_count)[observed] + generator.normal(0, error, (len(observed), class_count)))
    return odds / odds.sum(1, keepdims=True)


def _build_unit_arrays(kind, split, size):
    rows = np.arange(size)
    if kind == "forecast":
        return {f"{split}/unit": rows % DATE_COUNT}
    if kind == "remaining_life":
        return {f"{split}/unit": rows if split == "test" else rows // 40, f"{split}/time": rows % 40.0}
    return {f"{split}/unit": rows}


def _build_misclassification_arrays(kind, arrays, labels):
    rows = np.flatnonzero(arrays["test/predicted"].argmax(1) != arrays["test/observed"])[:12]
    if kind == "text":
        inputs = np.array([f"A review about {labels[0]}, number {row}." for row in rows])
    else:
        inputs = create_generator("pixels").integers(256, size=(len(rows), 1, 8, 8), dtype=np.uint8)
    return {"mistakes/row": rows, "mistakes/input": inputs}


def _write_forecasts(directory, arrays, labels):
    dates = arrays["test/unit"]
    stores = [f"{labels[0]} {row // DATE_COUNT}" for row in range(len(dates))]
    times = np.datetime64("2020-01-01") + dates
    with (directory / PREDICTIONS).open("w", newline="", encoding="utf-8") as file:
        columns = stores, times, [1] * len(dates), arrays["test/observed"], arrays["test/predicted"]
        csv.writer(file).writerows([("store", "time", "step", "observed", "predicted"), *zip(*columns, strict=True)])
