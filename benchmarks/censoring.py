"""Measures the effect of right-censoring on accuracy, and whether the reported test score reflects it.

    python benchmarks/censoring.py [DIRECTORY]

Each model trains on 200 generated machines, and is scored on 200 new, uncensored ones.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import seedbed
from seedbed.tasks.regression import get_scoring_horizon

CENSORING_TIME = 130  # in steps; the mean lifetime is about 150


def generate_fleet(seed: int, machine_count: int = 200) -> pd.DataFrame:
    """Generate `machine_count` machines from `seed`. One sensor rises towards the failure, and the other is noise."""
    rng = np.random.default_rng(seed)
    lifetimes = np.maximum(rng.normal(150, 55, machine_count), 20).astype(int)
    frame = pd.DataFrame(
        {"unit": np.repeat(np.arange(machine_count), lifetimes), "life": np.repeat(lifetimes, lifetimes)}
    )
    frame["time"] = frame.groupby("unit").cumcount() + 1
    frame["wear"] = 6 * np.exp((frame.time - frame.life) / 30) + rng.normal(size=len(frame))
    frame["noise"] = rng.normal(size=len(frame))
    return frame


def evaluate_fleet(path: Path, cap: int | None, new_fleet: pd.DataFrame) -> dict:
    """Train on the table at `path` with the RUL cap `cap`, and score the run on its test split and `new_fleet`."""
    run_directory = path.with_name(f"{path.stem}-{cap}")
    seedbed.train(
        "data=run_to_failure",
        f"data.path={path}",
        "data.failed=failed",
        f"data.cap={cap or 'null'}",
        "model=mlp",
        "baselines=false",
        f"hydra.run.dir={run_directory}",
    )
    result, predictor = json.loads((run_directory / "result.json").read_text()), seedbed.load(run_directory)
    predicted = predictor.predict(new_fleet, every_window=True)
    truth = (new_fleet.life - new_fleet.time).clip(upper=cap)
    horizon = get_scoring_horizon(next(iter(predictor.models.values())).components.data)
    return {
        "cap": cap,
        "fleet": path.stem,
        "horizon": horizon,
        "test RMSE": result["metrics"]["test"]["rmse"],
        "new RMSE to horizon": compute_rmse(predicted.predicted.clip(upper=horizon), truth.clip(upper=horizon)),
        "new RMSE": compute_rmse(predicted.predicted, truth),
        "test coverage": result["intervals"]["coverage"],
        "new coverage": truth.between(predicted.lower, predicted.upper).mean(),
    }


def compute_rmse(predicted: pd.Series, observed: pd.Series) -> float:
    """Return the root mean squared difference between `predicted` and `observed`."""
    return float(np.sqrt(np.mean((predicted - observed) ** 2)))


def censor_fleet(frame: pd.DataFrame, censoring_times: np.ndarray) -> pd.DataFrame:
    """Return the rows of `frame` up to each machine's entry in `censoring_times`, with a failure flag."""
    censoring_time = censoring_times[frame.unit]
    return frame.assign(failed=frame.life <= censoring_time)[frame.time <= censoring_time]


def main(directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    uncensored, rng = generate_fleet(seed=1), np.random.default_rng(0)
    censoring_times = {
        "uncensored": np.full(200, np.inf),
        "fixed_age": np.full(200, CENSORING_TIME),
        "fixed_date": rng.integers(20, 1.5 * CENSORING_TIME, 200),
        "random_dropout": 5 + rng.exponential(1.5 * CENSORING_TIME, 200),
    }
    tables = {name: censor_fleet(uncensored, times) for name, times in censoring_times.items()}
    tables["failures_only"] = tables["fixed_age"].query("failed")
    for name, frame in tables.items():
        frame.drop(columns="life").to_csv(directory / f"{name}.csv", index=False)
    rows = [
        evaluate_fleet(directory / f"{name}.csv", cap, generate_fleet(seed=2)) for cap in (100, None) for name in tables
    ]
    print(pd.DataFrame(rows).round(2).to_string(index=False))


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else tempfile.mkdtemp()))
