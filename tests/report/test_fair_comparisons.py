"""Results that must not count as evidence, and the statements on statistical power."""

import json

import numpy as np
import pytest
from synthetic_runs import get_groups, get_verdicts, get_winning_runs, make_run, make_sweep, run_report, store_run

from seedbed.errors import UserError
from seedbed.metrics import GroundTruth, by_name


def test_failed_baseline_is_reported_and_excluded_from_comparisons(tmp_path, capsys):
    make_sweep(tmp_path, {"mlp": 1.0}, baselines={"ridge": 1e13, "boosting": 6.0, "mean": 5.0, "last_value": 2.0})
    report = run_report(tmp_path)
    assert {other for _, other in get_verdicts(report)} == {"boosting", "mean", "last_value"}
    assert get_groups(report)["ridge"]["broken"].startswith("its test RMSE is")
    assert "The baseline ridge failed and is excluded" in capsys.readouterr().out


def test_only_configurations_with_the_same_validation_targets_can_win(tmp_path, capsys):
    make_sweep(tmp_path, {"mlp": 1.0})
    make_sweep(tmp_path, {"cnn": 2.0}, val_error=0.1, val_targets="without the late shop")
    assert run_report(tmp_path)["boards"][0]["winner"] is None
    with pytest.raises(UserError, match="validated on different targets"):
        get_winning_runs(tmp_path)
    make_sweep(tmp_path, {"gru": 3.0})
    assert run_report(tmp_path)["boards"][0]["winner"] == "model=mlp"
    assert "Not eligible as the winner (different validation targets): CNN." in capsys.readouterr().out


def set_request_time(directories, timestamp, **fingerprint):
    for directory in directories:
        for name in ("job.json", "result.json"):
            record = json.loads((directory / name).read_text())
            record["fingerprint"] |= fingerprint
            (directory / name).write_text(
                json.dumps(record | ({"requested_at": timestamp} if name == "job.json" else {}))
            )


def test_restoring_a_data_file_makes_its_runs_current(tmp_path):
    first, second = (make_sweep(tmp_path / name, {"mlp": 1.0}, seeds=seeds) for name, seeds in (("a", [1]), ("b", [2])))
    set_request_time(first, "2025-01-01", data="original")
    set_request_time(second, "2025-01-02", data="edited")
    assert get_winning_runs(tmp_path) == second
    set_request_time(first, "2025-01-03")
    assert get_winning_runs(tmp_path) == first


def test_superseded_runs_are_excluded_by_default(tmp_path):
    set_request_time(make_sweep(tmp_path / "old", {"mlp": 1.0, "cnn": 2.0}, code="core-old"), "2025-01-01")
    set_request_time(make_sweep(tmp_path / "new", {"mlp": 1.0}, code="core-new"), "2025-01-02")
    report = run_report(tmp_path)
    assert (list(get_groups(report)), report["superseded"]) == (["model=mlp", "model=cnn"], 3)
    assert len(get_groups(run_report(tmp_path, keep_superseded=True))) == 3
    assert len(get_groups(run_report(tmp_path / "old", tmp_path / "new"))) == 3


def test_tie_gets_no_required_seed_count(tmp_path, capsys):
    truth = GroundTruth(np.zeros(50), np.arange(50))
    for model, rounding in (("a", 0), ("b", 1e-8)):
        for seed in range(3):
            store_run(tmp_path, model, seed, truth, np.linspace(1, 2, 50) + rounding * seed, by_name("rmse"))
    assert set(get_verdicts(run_report(tmp_path)).values()) == {"cannot tell"}
    printed = capsys.readouterr().out
    assert "have equal scores" in printed and "would need" not in printed and "about 0.000" not in printed


def test_findings_and_captions_use_statistical_terms(tmp_path):
    make_sweep(tmp_path, {"mlp": 1.0, "cnn": 2.0, "gru": 1.02}, baselines={"ridge": 0.5})
    headline, baselines, *rest = run_report(tmp_path)["boards"][0]["findings"]
    assert "It is significantly better than CNN, and not significantly different from" in headline
    assert baselines.endswith("is significantly worse than ridge.")
    assert any("would need" in sentence or "would not help" in sentence for sentence in rest)
    for name in ("report.html", "report.md", "report.tex", "figures/differences.tex"):
        assert "confidence intervals (CI) account for seeds and the sampling of 240 test examples" in (
            tmp_path / name
        ).read_text("utf-8")


def test_accuracy_interval_is_clipped_to_the_metric_range(tmp_path, capsys):
    make_sweep(tmp_path, {"mlp": 2.0, "cnn": 3.0}, seeds=[1, 2], kind="images", size=6)
    (comparison,) = run_report(tmp_path)["comparisons"]
    assert (
        -1
        <= comparison["low"]
        <= comparison["difference"]
        <= comparison["high"]
        <= min(comparison["low"] + 1 + 1e-9, 1)
    )
    assert "too wide to be informative" in capsys.readouterr().out


def test_three_examples_with_zero_variance_get_no_verdict(tmp_path):
    truth = GroundTruth(np.zeros(3, int), np.arange(3), "classification")
    for model, probabilities in (("right", [1.0, 0.0]), ("wrong", [0.0, 1.0])):
        for seed in range(3):
            store_run(tmp_path, model, seed, truth, np.tile(probabilities, (3, 1)), by_name("accuracy"))
    assert run_report(tmp_path)["comparisons"] == []


def test_paper_table_has_one_column_per_data_set_and_marks_against_the_reference(tmp_path, capsys):
    for data, ablated in (("north", 3.0), ("south", 1.0)):
        for seed in (1, 2, 3):
            for dropout, error in ((0.2, 1.0), (0, ablated)):
                settings = {"model.dropout": dropout}
                make_run(tmp_path, "mlp", seed, error, data=data, settings=settings, baselines={"ridge": 0.3})

    report = run_report(tmp_path, reference="model.dropout=0.2", names={"model.dropout=0.2": "Full", "north": "Oslo"})

    assert get_verdicts(report)["data=north model.dropout=0", "data=north model.dropout=0.2"] == "worse"
    lines = [line.split(" | ") for line in (tmp_path / "report.md").read_text("utf-8").splitlines() if "|" in line]
    header, _, full, ablated, ridge = lines[:5]
    oslo = header.index("Oslo (RMSE ↓)")
    assert (full[0], ablated[0]) == ("| Full", "| MLP with dropout 0") and full[oslo].startswith("**")
    assert (ablated[oslo][-1], ablated[3 - oslo][-1], ridge[oslo][-1]) == ("▼", "≈", "▲")
    assert "Across 2 data sets, ridge has the best mean rank (1.0)" in capsys.readouterr().out
    with pytest.raises(UserError, match="--reference cnn matches no entry"):
        run_report(tmp_path, reference="cnn")
