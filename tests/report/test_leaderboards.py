import subprocess
import sys

import numpy as np
import pytest
from synthetic_runs import get_groups, get_verdicts, get_winning_runs, make_run, make_sweep, run_report

from seedbed.errors import UserError
from seedbed.report.build import write_report
from seedbed.report.comparison.leaderboards import build_leaderboards
from seedbed.results.runs import read_run


def test_groups_average_scores_and_ensembles_average_predictions(tmp_path):
    directories = make_sweep(tmp_path, {"mlp": 1.0}, baselines={"ridge": 2.0})
    scores = [read_run(directory).get("metrics", "test", "rmse") for directory in directories]
    outputs = [np.load(directory / "outputs.npz") for directory in directories]
    error = np.mean([stored["test/predicted"] for stored in outputs], axis=0) - outputs[0]["test/observed"]

    report = run_report(tmp_path)

    model, ridge = report["groups"]
    assert [model[key] for key in ("name", "kind", "n")] == ["model=mlp", "model", 3]
    expected = [np.mean(scores), np.std(scores, ddof=1), min(scores), max(scores)]
    assert [model[key] for key in ("mean", "sd", "min", "max")] == pytest.approx(expected)
    assert [ridge[key] for key in ("name", "kind", "n", "sd")] == ["ridge", "baseline", 1, 0]
    assert report["comparisons"][0]["difference"] == pytest.approx(model["mean"] - ridge["mean"])
    assert [row["test"] for row in report["ensembles"]] == pytest.approx([np.sqrt(np.mean(error**2))])


def test_winner_is_selected_on_validation_regardless_of_test_scores(tmp_path, capsys):
    best_on_val = make_sweep(tmp_path, {"mlp": 2.0}, val_error=0.5, baselines={"ridge": 1.0, "mean": 5.0})
    make_sweep(tmp_path, {"cnn": 1.0}, baselines={"ridge": 1.0, "mean": 5.0})

    assert get_verdicts(run_report(tmp_path)) == {
        ("model=mlp", "model=cnn"): "worse",
        ("model=mlp", "ridge"): "worse",
        ("model=mlp", "mean"): "better",
    }
    assert "The baseline ridge scores better than MLP on the test split (" in capsys.readouterr().out
    assert get_winning_runs(tmp_path) == best_on_val


def test_higher_accuracy_is_better(tmp_path):
    make_sweep(tmp_path, {"mlp": 2.0, "cnn": 0.8}, kind="images")
    report = run_report(tmp_path)
    assert get_verdicts(report) == {("model=cnn", "model=mlp"): "better"}
    assert report["comparisons"][0]["low"] > 0


def test_without_validation_all_pairs_are_compared_and_there_is_no_winner(tmp_path, capsys):
    options = {"kind": "forecast", "size": 53 * 30, "validation": False, "baselines": {"linear": 690}}
    for decay, mean, sd in ((0, 1084, 90), (0.0001, 1088, 140), (0.01, 1241, 300)):
        for seed, deviation in enumerate(np.linspace(-1.26, 1.26, 5)):
            make_run(tmp_path, "mlp", seed, mean + sd * deviation, settings={"decay": decay}, **options)

    report = run_report(tmp_path)

    assert report["boards"][0]["winner"] is None
    assert sorted(get_verdicts(report).values()) == ["cannot tell"] * 3 + ["worse"] * 3
    assert all((c["low"] < 0 < c["high"]) == (c["verdict"] == "cannot tell") for c in report["comparisons"])
    printed = capsys.readouterr().out
    assert "No difference between configurations is significant" in printed
    assert "The baseline linear is significantly better than all 3 configurations" in printed
    assert "7 blocks of dates" in printed
    with pytest.raises(UserError, match="no validation split.*Pass the directory of one run"):
        get_winning_runs(tmp_path)


def test_a_single_run_gets_no_verdict(tmp_path, capsys):
    make_sweep(tmp_path, {"mlp": 1.0, "cnn": 9.0}, seeds=[1], baselines={"mean": 5.0})
    assert run_report(tmp_path)["comparisons"] == []
    assert "A significance test needs more than one seed" in capsys.readouterr().out


def test_configuration_with_failed_runs_cannot_win_and_failures_are_counted(tmp_path, capsys):
    make_sweep(tmp_path, {"mlp": 2.0, "cnn": 1.0})
    make_run(tmp_path, "cnn", 4, status="diverged")
    make_run(tmp_path, "mlp", 4, status="unfinished")
    make_run(tmp_path, "gru", 1, status="failed")

    report = run_report(tmp_path)

    assert [leaderboard["winner"] for leaderboard in report["boards"]] == ["model=mlp"]
    assert report["runs"] == {"finished": 6, "diverged": 1, "failed": 1, "unfinished": 1}
    assert [(group["n"], group["lost"]) for group in report["groups"]] == [(3, 1), (3, 1), (0, 1)]
    printed = capsys.readouterr().out
    assert "CNN finished 3 of 4 runs" in printed and "not eligible as the winner" in printed
    assert "model=gru: 1 of 1 failed (Out of memory)" in printed


def test_a_report_is_written_when_every_run_failed(tmp_path, capsys):
    make_sweep(tmp_path, {"mlp": 1.0}, status="failed")
    (make_run(tmp_path, "cnn", status="unfinished") / "job.json").write_text("{")

    assert run_report(tmp_path)["runs"]["failed"] == 4
    assert "job.json is damaged" in capsys.readouterr().out
    assert "3 of 3 failed (Out of memory)" in (tmp_path / "report.html").read_text()
    with pytest.raises(UserError, match="No run in .* has finished"):
        get_winning_runs(tmp_path)


def test_different_test_sets_get_separate_leaderboards(tmp_path):
    for data in ("north", "south"):
        make_sweep(tmp_path, {"mlp": 1.0}, data=data, baselines={"mean": 5.0})
    report = run_report(tmp_path)
    assert len(get_groups(report)) == 4
    assert sorted(sorted(leaderboard["groups"]) for leaderboard in report["boards"]) == sorted(
        map(list, get_verdicts(report))
    )
    with pytest.raises(UserError, match="different test sets"):
        get_winning_runs(tmp_path)


def test_folds_are_compared_fold_by_fold(tmp_path):
    for fold in range(3):
        make_sweep(tmp_path, {"gru": 1.0, "tcn": 2.0}, seeds=[1, 2], fold=fold, baselines={"ridge": 0.5})
    report = run_report(tmp_path)
    assert {name: group["n"] for name, group in get_groups(report).items()} == {
        "model=gru": 6,
        "model=tcn": 6,
        "ridge": 3,
    }
    assert get_verdicts(report, "heldout_comparisons") == {
        ("model=gru", "model=tcn"): "better",
        ("model=gru", "ridge"): "worse",
    }


@pytest.mark.parametrize(
    ("validation", "expected"),
    [(True, {"ridge": 1}), (False, {"ridge (data.window=7)": 3, "ridge (data.window=28)": 1})],
)
def test_a_baseline_shows_its_best_variant_or_all_without_validation(tmp_path, validation, expected):
    for window, error in ((7, 3.0), (28, 1.0)):
        make_run(tmp_path, settings={"data.window": window}, baselines={"ridge": error}, validation=validation)
    baselines = [group for group in run_report(tmp_path)["groups"] if group["kind"] == "baseline"]
    assert {group["name"]: round(group["mean"]) for group in baselines} == expected


@pytest.mark.parametrize(
    ("first", "second", "names"),
    [
        ({"model": "mlp"}, {"model": "cnn"}, ["model=mlp", "model=cnn"]),
        ({}, {"settings": {"optimizer.lr": 0.1}}, ["optimizer.lr=0.001", "optimizer.lr=0.1"]),
        (
            {},
            {"settings": {"optimizer.lr": 0.1}, "overrides": []},
            ["optimizer.lr=0.001", "optimizer.lr=0.1"],
        ),
        ({"overrides": []}, {"model": "cnn", "overrides": []}, ["model=mlp", "model=cnn"]),
        ({}, {"settings": {"model.hidden": [8, 4]}}, ["model.hidden=unset", "model.hidden=[8,4]"]),
        ({}, {"model": "cnn", "code": "beef1234"}, ["model=mlp", "model=cnn"]),
        ({}, {"code": "beef1234"}, ["code=c0de000", "code=beef1234"]),
        (
            {"fingerprint": {"data": "a"}},
            {"fingerprint": {"data": "b"}},
            ["data_version=a", "data_version=b"],
        ),
    ],
)
def test_configurations_are_named_by_differing_keys(tmp_path, first, second, names):
    runs = [read_run(make_run(tmp_path, seed=seed, **options)) for seed, options in enumerate([first, second])]
    assert sorted(
        entry.name for leaderboard in build_leaderboards(runs) for entry in leaderboard.configurations
    ) == sorted(names)


def test_long_names_are_not_split_and_tables_fit_80_columns(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    for decay in (0.1, 0.0001):
        make_sweep(tmp_path, {"transformer": 1, "cnn": 2}, settings={"optimizer.weight_decay": decay}, kind="text")
    run_report(tmp_path)
    tables = capsys.readouterr().out.partition("95% confidence intervals")[0].splitlines()
    assert max(map(len, tables)) <= 80
    assert "model=transformer optimizer.weight_decay=0.0001" in tables


def test_unwritable_output_directory_is_named_in_the_error(tmp_path):
    directory = make_run(tmp_path)
    with pytest.raises(UserError, match="Cannot write the report in .*job.json"):
        write_report([directory], directory / "job.json")


def test_report_does_not_import_slow_packages(tmp_path):
    make_sweep(tmp_path, {"mlp": 1.0}, kind="forecast")
    script = (
        "import sys, pathlib, seedbed.report.render.summary, seedbed.report.build as build\n"
        "build.write_report([pathlib.Path()], pathlib.Path())\n"
        "print({'torch', 'lightning', 'sklearn', 'matplotlib', 'pandas', 'scipy.stats'} & set(sys.modules))"
    )
    process = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert process.stdout.splitlines()[-1] == "set()", process.stderr
