import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from synthetic_runs import make_sweep, run_report, write_json

from seedbed.report.comparison.rounds import add_seeds, plan_seed_counts
from seedbed.results.runs import INTERIM_ANALYSES_FILE

SIMULATION = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "max_seeds.py"))


@pytest.mark.parametrize(
    ("configuration_count", "initial_count", "max_seeds", "expected"),
    [(2, 1, 20, [3, 6, 11, 20]), (12, 1, 10, [2, 3, 6, 10]), (2, 5, 10, [5, 10]), (2, 1, 2, [2])],
)
def test_the_seeds_at_most_double_each_round(configuration_count, initial_count, max_seeds, expected):
    assert plan_seed_counts(configuration_count, initial_count, max_seeds) == expected


def test_competitive_configurations_get_seeds_until_significant():
    sweep = SIMULATION["SimulatedSweep"](np.random.default_rng(1), [1.0, 1.2, 4.0], seed_noise=0.1, max_seeds=20)
    (leaderboard,) = add_seeds(sweep.train, sweep.counts)
    assert leaderboard.comparisons[0].verdict == "better"
    assert sweep.trained["model=2"] == 3 < sweep.trained["model=1"] == sweep.trained["model=0"]


def test_grid_uses_a_third_of_the_runs_and_false_positives_are_rare():
    _, success_rate, run_count = SIMULATION["simulate_search"](spread=0.5, seed_noise=0.02, trial_count=10)
    assert success_rate >= 0.9 and run_count <= 40
    false_positive_rate, _ = SIMULATION["simulate_false_positives"](
        configuration_count=2, seed_noise=0.1, max_seeds=20, trial_count=60
    )
    assert false_positive_rate <= 0.1


def test_later_report_corrects_for_interim_analyses(tmp_path):
    make_sweep(tmp_path / "sweep", {"mlp": 1.0, "cnn": 1.1})
    (single_analysis,) = run_report(tmp_path)["comparisons"]
    write_json(tmp_path / "sweep" / INTERIM_ANALYSES_FILE, {"looks": 4})
    (four_analyses,) = run_report(tmp_path)["comparisons"]
    assert four_analyses["low"] < single_analysis["low"] and four_analyses["high"] > single_analysis["high"]


def test_eliminated_configuration_is_reported_as_eliminated(tmp_path, capsys):
    make_sweep(tmp_path, {"mlp": 1.0}, seeds=range(6))
    make_sweep(tmp_path, {"cnn": 1.0}, seeds=range(2), val_error=3.0)
    write_json(tmp_path / INTERIM_ANALYSES_FILE, {"looks": 4})
    run_report(tmp_path)
    assert "Eliminated on validation, with too few seeds to detect a difference: CNN." in capsys.readouterr().out


def test_sweep_adds_seeds_and_resumes(train, tmp_path):
    generator = np.random.default_rng(0)
    x = generator.normal(size=(2000, 3))
    np.savez(tmp_path / "line.npz", x=x, y=x.sum(1))
    overrides = f"data=arrays data.path={tmp_path / 'line.npz'} model=linear trainer.max_epochs=1 logger=none"
    command = f"-m {overrides} optimizer.lr=0.001,0.03 hydra.launcher.workers=1 max_seeds=6"

    sweep = train(command)

    report = json.loads((sweep.directory / "report.json").read_text())
    assert (sweep.status, [group["n"] for group in report["groups"]], report["boards"][0]["looks"]) == (0, [6, 6], 2)
    assert "Training" not in train(command, directory=sweep.directory).text
    assert "Add -m" in train(f"{overrides} max_seeds=6").text
