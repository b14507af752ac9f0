"""Verdicts on directories of CSV files from any framework."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from synthetic_runs import get_groups, get_verdicts, make_sweep, run_report

from seedbed.errors import UserError

TRUTH = np.random.default_rng(0).normal(50, 10, 200).round(3)
CLASSES = (TRUTH > 50).astype(int)


def write_predictions(directory, error, edit=lambda frame: frame, **options):
    directory.mkdir(parents=True)
    for seed in range(3):
        noise = np.random.default_rng([seed, int(error)]).normal(0, error, 200)
        edit(pd.DataFrame({"observed": TRUTH, "predicted": TRUTH + noise})).to_csv(directory / f"{seed}.csv", **options)
    return directory


def test_two_directories_are_compared_without_importing_torch(tmp_path):
    write_predictions(tmp_path / "proposed", 2)
    write_predictions(
        tmp_path / "control", 6, lambda frame: frame.rename(columns=str.title), sep=";", decimal=",", index=False
    )
    script = (
        "import sys, seedbed.cli; seedbed.cli.main(['report', 'proposed', 'control']); print('torch' in sys.modules)"
    )
    process = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert "It is significantly better than control" in process.stdout and process.stdout.endswith("False\n"), (
        process.stderr
    )


def test_rows_are_matched_by_id_and_groups_are_the_resampling_units(tmp_path, capsys):
    def add_id_and_group(frame):
        return frame.assign(id=range(200), group=np.arange(200) // 20)

    proposed, control = (
        write_predictions(tmp_path / "proposed", 2, add_id_and_group),
        write_predictions(tmp_path / "same", 2, lambda f: add_id_and_group(f).sample(frac=1)),
    )
    (comparison,) = run_report(proposed, control)["comparisons"]
    assert comparison["difference"] == pytest.approx(0)
    assert "10 groups of test examples" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("edit", "metric"),
    [
        (lambda frame: (frame > 50).replace({True: "cat", False: "dog"}), None),
        (lambda frame: frame > 50, "macro_f1"),
        (lambda frame: (frame > 50).astype(float), None),
        (lambda frame: frame.assign(observed=CLASSES, predicted=1 / (1 + np.exp(50 - frame.predicted))), "auroc"),
    ],
)
def test_classes_are_recognised_as_names_numbers_or_probabilities(tmp_path, edit, metric):
    report = run_report(
        write_predictions(tmp_path / "proposed", 2, edit),
        write_predictions(tmp_path / "control", 20, edit),
        metric=metric,
    )
    assert report["boards"][0]["metric"] == (metric or "accuracy")
    assert get_verdicts(report) == {("proposed", "control"): "better"}


def test_each_data_set_directory_gets_a_column(tmp_path):
    for data, rows in (("small", 100), ("large", 200)):
        for configuration, error in (("proposed", 2), ("control", 6)):
            write_predictions(tmp_path / data / configuration, error, lambda frame, rows=rows: frame[:rows])
    assert len(get_groups(run_report(tmp_path))) == 4
    assert "| large (RMSE ↓) | small (RMSE ↓) |" in (tmp_path / "report.md").read_text("utf-8")


def test_files_join_the_leaderboard_of_runs_with_the_same_test_targets(tmp_path):
    observed = np.load(make_sweep(tmp_path / "sweep", {"mlp": 1.0})[0] / "outputs.npz")["test/observed"]
    control = write_predictions(
        tmp_path / "control", 1, lambda _: pd.DataFrame({"observed": observed, "predicted": 20.5})
    )
    assert get_verdicts(run_report(tmp_path / "sweep", control)) == {("model=mlp", "control"): "better"}


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda frame: frame[::-1], "does not have the test rows of .* differ at its line 2"),
        (lambda frame: frame[:150], "rows, not"),
        (lambda frame: frame.rename(columns={"observed": "y"}), "needs the columns observed and predicted"),
        (lambda frame: frame.assign(predicted=frame.predicted.mask(frame.index == 3)), "line 5: predicted has no"),
        (lambda frame: frame.assign(predicted=np.inf), "inf"),
    ],
)
def test_invalid_files_raise_a_specific_error(tmp_path, edit, message):
    with pytest.raises(UserError, match=message):
        run_report(write_predictions(tmp_path / "proposed", 2), write_predictions(tmp_path / "control", 6, edit))


def test_seed_directories_and_rounded_regression_targets_are_recognised(tmp_path, capsys):
    for configuration, error in (("proposed", 4), ("control", 9)):
        for path in list(write_predictions(tmp_path / configuration, error, lambda frame: frame.round()).glob("*.csv")):
            directory = path.parent / f"seed_{path.stem}"
            directory.mkdir()
            path.rename(directory / "predictions.csv")
            (directory / "metrics.csv").write_text("epoch,loss\n1,0.5\n")
    report = run_report(tmp_path / "proposed", tmp_path / "control")
    assert (report["boards"][0]["metric"], get_verdicts(report)) == ("rmse", {("proposed", "control"): "better"})
    assert "Ignored files without the columns observed and predicted" in capsys.readouterr().out
