"""Five seeds on M5, one week ahead: neuralforecast's NHITS against experiment=m5_best.

    python -m venv /tmp/peer && /tmp/peer/bin/pip install neuralforecast
    python benchmarks/peer.py /tmp/peer/bin/python

Both times are of the whole command. neuralforecast gets an environment of its own, as it pins Lightning.
"""

import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

PANEL = Path(os.environ.get("SEEDBED_DATA", "data")) / "m5" / "m5_weekly.csv"


def generate_nhits_errors():
    import pandas as pd
    from neuralforecast import NeuralForecast
    from neuralforecast.models import NHITS

    future_covariates = ["snap_days", "event_days"]
    panel = pd.read_csv(PANEL, parse_dates=["week_start"]).rename(columns={"week_start": "ds", "units": "y"})
    panel = panel.assign(unique_id=panel.store_id + panel.cat_id)[["unique_id", "ds", "y", *future_covariates]]
    test_week_count = panel.ds[panel.ds >= "2015-05-17"].nunique()
    trainer_arguments = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False}
    for seed in range(1, 6):
        hyperparameters = {"max_steps": 500, "windows_batch_size": 256, "scaler_type": "robust", "random_seed": seed}
        model = NHITS(h=1, input_size=53, futr_exog_list=future_covariates, **hyperparameters, **trainer_arguments)
        forecasts = NeuralForecast([model], freq="W-MON").cross_validation(panel, n_windows=test_week_count)
        assert len(forecasts) == 1590
        yield float(((forecasts.NHITS - forecasts.y) ** 2).mean() ** 0.5)


def main(peer_python):
    from speed import BENCHMARK_DIRECTORY, measure_command

    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        command = [
            BENCHMARK_DIRECTORY.parent / "train.py",
            "-m",
            "experiment=m5_best",
            f"hydra.sweep.dir={directory}/out",
        ]
        seedbed_measurement = measure_command(command, directory)
        results = [json.loads(path.read_text()) for path in directory.glob("out/**/result.json")]
        peer_measurement = measure_command([__file__, "--nhits"], directory, peer_python)
    errors = [result["metrics"]["test"]["rmse"] for result in results], json.loads(peer_measurement[2].splitlines()[-1])
    print("| Five seeds | Seconds | MB | Test RMSE (sd) |\n|---|--:|--:|--:|")
    for name, (seconds, memory, _), rmse in zip(
        ("seedbed", "NHITS"), (seedbed_measurement, peer_measurement), errors, strict=True
    ):
        print(
            f"| {name} | {seconds:.1f} | {memory:,.0f} | {statistics.mean(rmse):.0f} ({statistics.stdev(rmse):.0f}) |"
        )


if __name__ == "__main__":
    if sys.argv[1:] == ["--nhits"]:
        print(json.dumps(list(generate_nhits_errors())))
    else:
        main(sys.argv[1] if sys.argv[1:] else sys.exit(__doc__))
