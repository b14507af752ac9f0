"""Runs that released versions stored still report and predict the same."""

import json
from pathlib import Path

import pandas as pd
import pytest

import seedbed as api

STORED = Path(__file__).parents[1] / "stored"
RUNS = sorted(STORED.glob("*/runs/*"))
parametrize_by_run = pytest.mark.parametrize(
    "directory", RUNS, ids=lambda directory: f"{directory.parents[1].name}/{directory.name}"
)


def get_input_path(directory):
    path = json.loads((directory / "job.json").read_text())["settings"].get("data.path") or "sequences.npz"
    name = "first.csv" if directory.name == "timeseries-first" else Path(path).name
    return directory.parents[1] / "inputs" / name


def read_table(path):
    return pd.read_csv(path, dtype={"example": str, "unit": str})


@parametrize_by_run
def test_stored_run_predicts_the_same(directory, tmp_path, monkeypatch):
    if "pretrained" in directory.name:
        pytest.importorskip("transformers", reason="needs the transformers extra")
        monkeypatch.chdir(directory.parents[1])  # model.name is a relative path
    predictor = api.load(directory)
    if "sequence_sum" not in directory.name:  # its test examples are generated, and in no file
        expected = read_table(directory / "predictions.csv").drop(columns="observed")
        predictor.predict(get_input_path(directory), every_window=True).to_csv(tmp_path / "actual.csv", index=False)
        id_columns = list(expected.columns[: expected.columns.get_loc("predicted")])
        actual = expected[id_columns].merge(read_table(tmp_path / "actual.csv"))
        pd.testing.assert_frame_equal(actual, expected, rtol=1e-4, atol=1e-5, check_dtype=False)
    if (directory / "next.csv").exists():
        predictor.predict(get_input_path(directory)).head(8).to_csv(tmp_path / "next.csv", index=False)
        pd.testing.assert_frame_equal(
            read_table(tmp_path / "next.csv"), read_table(directory / "next.csv"), rtol=1e-4, atol=1e-5
        )


@pytest.mark.parametrize(
    "file", sorted(STORED.glob("*/runs/*/baseline-*.csv")), ids=lambda file: f"{file.parent.name}/{file.stem}"
)
def test_stored_baseline_predicts_the_same(file, tmp_path):
    predictor = api.load(file.parent, use=file.stem.removeprefix("baseline-"))
    predictor.predict(get_input_path(file.parent)).head(8).to_csv(tmp_path / "actual.csv", index=False)
    pd.testing.assert_frame_equal(read_table(tmp_path / "actual.csv"), read_table(file), rtol=1e-3, atol=1e-4)


@parametrize_by_run
def test_stored_run_reports_the_same(seedbed, directory):
    assert seedbed("report", directory, "--out", "report").status == 0
    result = json.loads((directory / "result.json").read_text())
    expected = {name: scores["test"][result["metric"]] for name, scores in result["baselines"].items()}
    expected[f"model={result['choices']['model']}"] = result["metrics"]["test"][result["metric"]]
    groups = json.loads(Path("report/report.json").read_text())["groups"]
    assert {group["name"]: group["mean"] for group in groups} == expected


@pytest.mark.parametrize("directory", sorted(STORED.glob("*/sweep")), ids=lambda directory: directory.parent.name)
def test_stored_sweep_gives_the_same_verdicts_and_predictions(seedbed, directory):
    assert seedbed("report", directory, "--out", "report").status == 0
    expected, actual = (
        json.loads((parent / "report.json").read_text())["comparisons"] for parent in (directory, Path("report"))
    )
    actual_by_pair = {(comparison["a"], comparison["b"]): comparison for comparison in actual}
    for comparison in expected:
        match = actual_by_pair[comparison["a"], comparison["b"]]
        assert {key: match[key] for key in comparison} == pytest.approx(comparison)
    predicted = api.load(directory).predict(directory.parent / "inputs/outputs.npz")
    pd.testing.assert_frame_equal(
        predicted, read_table(directory / "predicted.csv"), rtol=1e-4, atol=1e-5, check_dtype=False
    )
