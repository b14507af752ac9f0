import pytest
from synthetic_runs import make_run

from seedbed.report.render.diagnoses import diagnose_run
from seedbed.report.render.summary import print_run_summary
from seedbed.results.runs import read_run

COMMAND = "python train.py -m 'data.series=[store,item]' " + "optimizer.lr=0.1 " * 8 + "seed=1,2,3,4,5"
FALLING = [1.0, 0.8, 0.6, 0.4, 0.2]


def test_summary_shows_fields_baselines_and_sweep_command(tmp_path, capsys):
    extras = {
        "intervals": {"level": 0.9, "coverage": 0.875},
        "order_test": {"recorded": 14.0, "reversed": 59.32},
    }
    directory = make_run(tmp_path, fold=0, baselines={"mean": 5.0, "ridge": 0.5}, **extras)

    print_run_summary(directory, COMMAND)

    lines = capsys.readouterr().out.splitlines()
    assert {
        "examples    960 train, 240 validation, 240 held-out, 240 test",
        "parameters  1,234",
        "best epoch  3 of 5, at learning rate 0.001",
        "coverage    90% prediction intervals cover 87.5% of the test targets",
        "order test  recorded 14.00, reversed 59.32",
        f"files       {directory}",
        f"  {COMMAND}",
    } <= set(lines)
    first = lines.index("Comparison with the baselines (RMSE)") + 2
    assert [line.split()[0] for line in lines[first : first + 3]] == ["ridge", "model=mlp", "mean"]
    assert lines[-2].startswith("A significance test needs more than one seed")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"status": "diverged"}, "Diverged. The loss became NaN or infinite."),
        ({"status": "failed"}, "has no result. Out of memory"),
        (
            {"baselines": {"last_value": 0.5}, "validation": False},
            "No better than a naive baseline (last_value).",
        ),
    ],
)
def test_summary_reports_training_problems(tmp_path, capsys, options, message):
    print_run_summary(make_run(tmp_path, **options), COMMAND)
    assert message in capsys.readouterr().out


@pytest.mark.parametrize(
    ("val", "expected"),
    [
        ([1.0, 0.5, 0.6, 0.7, 0.8], ["overfitted"]),
        ([1.0, 0.9, 0.8, 0.7, 0.6], ["still improving at the last epoch"]),
        ([1.0, 0.6, 0.5, 0.5, 0.499], []),
        ([1.0, 0.6, 0.5, 0.52, 0.51], []),
        ([1.0], []),
    ],
)
def test_curves_are_diagnosed(tmp_path, val, expected):
    history = {"train/loss": FALLING[: len(val)], "val/loss": val}
    assert diagnose_run(read_run(make_run(tmp_path, history=history, baselines={"ridge": 0.5, "mean": 5}))) == expected
