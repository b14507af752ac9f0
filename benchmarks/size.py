"""Time to the first training step, and peak memory, on demand_all and on eleven times its rows.

python benchmarks/size.py
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from speed import measure_command

from seedbed.run import train_model
from seedbed.sweep.compose import compose_sweep
from seedbed.training.callbacks import ProgressCallback
from seedbed.training.checks.preflight import check_job
from seedbed.training.refit import FitRequest
from seedbed.utils.process import prepare_process


def measure_first_step(path):
    start_time, step_times = time.perf_counter(), []
    prepare_process()
    overrides = ["data=demand_all", "model=mlp", f"data.path={path}", "trainer.max_steps=200", "data.val_size=0"]
    job = compose_sweep(overrides, path.parent / "run")[0]
    check_job(job)
    train_model(FitRequest(job), [ProgressCallback(lambda fraction: step_times.append(time.perf_counter()))])
    print(f"{step_times[0] - start_time:.1f} | {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:,.0f}")


def main():
    source = Path(compose_sweep(["data=demand_all"])[0].config["data"]["path"])
    sales = pd.read_csv(source if source.exists() else source.with_suffix(""))
    print("| Rows | Seconds from imports to the first step | Peak MB |\n|--:|--:|--:|")
    for copy_count in (1, 11):
        with tempfile.TemporaryDirectory() as temporary_directory:
            path = Path(temporary_directory) / "sales.csv"
            for copy_index in range(copy_count):
                copy = sales.assign(store=sales.store + 10 * copy_index)
                copy.to_csv(path, mode="a", header=not copy_index, index=False)
            _, _, output = measure_command([__file__, path], path.parent)
            print(f"| {copy_count * len(sales):,} | {output.splitlines()[-1]} |")


if __name__ == "__main__":
    measure_first_step(Path(sys.argv[1])) if sys.argv[1:] else main()
