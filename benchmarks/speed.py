"""seedbed against the stock Lightning of control.py, side by side. Run it on a quiet machine.

    python benchmarks/speed.py                  # the sweeps
    python benchmarks/speed.py --table shapes   # shapes that nothing was tuned on
    python benchmarks/speed.py --table gpu      # 32 seeds on one GPU
    python benchmarks/speed.py --only gru mlp --repeats 3

Times are of the whole command, with an empty cache. Memory is the peak over all its processes.
On a GPU the control trains only two seeds, and each of the other 30 is counted at the time of its second.
With repeats, each figure is a median, and the ratio is the median of the pairs' ratios.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

BENCHMARK_DIRECTORY = Path(__file__).parent
CMAPSS = "data=cmapss data.age=false callbacks=model_checkpoint"  # windows of 30 x 14, batches of 128
M5_MLP = "experiment=m5_weight_decay optimizer.weight_decay=0"
EPOCHS = {"cnn": 20, "tcn": 4, "rnn": 12, "lstm": 10, "gru": 6, "transformer": 2}  # the control needs 1 to 2 minutes
SIXTEEN_SEEDS = "seed=range(16)"
GPU_SWEEP = "trainer=gpu trainer.max_epochs=10 seed=range(32)"
PLAIN_CNN = "model=cnn model.hidden=[] model.dropout=0.2 model.balanced=false scheduler=constant"
EXTERNAL_MODULE = "model=linear model._target_=external_module.Mixer"
EXTERNAL_PROJECT = (
    "data=none data._target_=external_project.RandomData model=linear model._target_=external_project.Classifier"
)

TABLES = {
    "sweeps": {
        "mlp": "-m experiment=m5_weight_decay",
        "cnn2d": f"-m data=fashion {PLAIN_CNN} callbacks=model_checkpoint trainer.max_epochs=6 {SIXTEEN_SEEDS}",
        "study cnn2d": f"-m experiment=fashion_mlp_vs_cnn model=cnn {SIXTEEN_SEEDS}",
        **{name: f"-m {CMAPSS} model={name} trainer.max_epochs={n} {SIXTEEN_SEEDS}" for name, n in EPOCHS.items()},
        "cnn": f"-m {CMAPSS} {PLAIN_CNN} trainer.max_epochs={EPOCHS['cnn']} {SIXTEEN_SEEDS}",
        "external project": f"-m {EXTERNAL_PROJECT} callbacks=none trainer.max_epochs=20 {SIXTEEN_SEEDS}",
        "single mlp": f"{M5_MLP} seed=1 hydra.mode=RUN",
        "single cnn2d": f"data=fashion {PLAIN_CNN} callbacks=model_checkpoint trainer.max_epochs=8",
        "single gru": f"{CMAPSS} model=gru trainer.max_epochs=6",
    },
    "shapes": {
        "2 seeds": f"-m {M5_MLP} seed=1,2",
        "64 seeds": f"-m {M5_MLP} trainer.max_epochs=5 seed=range(64)",
        "wide mlp": f"-m {M5_MLP} model.hidden=[1024,1024] trainer.max_epochs=5 seed=range(4)",
        "deep mlp": f"-m {M5_MLP} model.hidden=null model.depth=12 model.width=64 trainer.max_epochs=10 seed=range(8)",
        "wide lstm": f"-m {CMAPSS} model=lstm model.width=256 trainer.max_epochs=2 seed=range(4)",
        "long gru": f"-m {CMAPSS} model=gru data.window=120 trainer.max_epochs=2 seed=range(4)",
        "long transformer": f"-m {CMAPSS} model=transformer data.window=90 trainer.max_epochs=1 seed=1,2",
        "external module": f"-m {CMAPSS} {EXTERNAL_MODULE} trainer.max_epochs=6 seed=range(4)",
    },
    "gpu": {name: f"-m {CMAPSS} model={name} {GPU_SWEEP}" for name in ["mlp", *EPOCHS]},
}


def measure_command(command, directory, python=sys.executable):
    """Run `python` with the arguments `command` and a cache in `directory`. Return seconds, peak MB and output."""
    paths = [str(BENCHMARK_DIRECTORY), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"SEEDBED_CACHE": str(directory / "cache"), "PYTHONPATH": os.pathsep.join(paths)}
    with (directory / "output").open("w+") as output:
        start_time, peak = time.perf_counter(), 0
        process = psutil.Popen([python, *command], stdout=output, stderr=subprocess.STDOUT, env=environment)
        while process.poll() is None:
            with suppress(psutil.Error):
                # The proportional size counts a page that forked workers share only once.
                sizes = [member.memory_full_info() for member in [process, *process.children(recursive=True)]]
                peak = max(peak, sum(getattr(size, "pss", size.rss) for size in sizes))
            with suppress(psutil.TimeoutExpired):
                process.wait(2)
        seconds = time.perf_counter() - start_time
    text = (directory / "output").read_text()
    if process.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{text}")
    return seconds, peak / 2**20, text


def measure_pair(overrides):
    """Time `overrides` on seedbed and the control. Return the run count, both times, their ratio and both peak MB."""
    arguments = overrides.split()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        output_overrides = [f"hydra.run.dir={directory}/out", f"hydra.sweep.dir={directory}/out"]
        seedbed_seconds, seedbed_memory, _ = measure_command(
            [BENCHMARK_DIRECTORY.parent / "train.py", *arguments, *output_overrides], directory
        )
        results = [json.loads(path.read_text()) for path in directory.glob("out/**/result.json")]
        control_arguments = [argument for argument in arguments if argument not in ("-m", "hydra.mode=RUN")]
        if EXTERNAL_PROJECT in overrides:
            control_seconds, control_memory, _ = measure_command(
                [BENCHMARK_DIRECTORY / "external_project.py", "16", "20"], directory
            )
        else:
            if GPU_SWEEP in overrides:  # to keep the table short
                control_arguments = [argument.replace("range(32)", "range(2)") for argument in control_arguments]
            control_seconds, control_memory, text = measure_command(
                [BENCHMARK_DIRECTORY / "control.py", *control_arguments], directory
            )
            control_timings = json.loads(text.splitlines()[-1])
            control_seconds += (len(results) - len(control_timings)) * control_timings[-1]["total"]
    if "-m" not in arguments:  # a single run compares training time alone
        seedbed_seconds, control_seconds = results[0]["seconds"]["train"], control_timings[0]["fit"]
    return (
        len(results),
        control_seconds,
        seedbed_seconds,
        control_seconds / seedbed_seconds,
        control_memory,
        seedbed_memory,
    )


def format_table_row(name, pairs):
    """Format the medians of `pairs`, the results of `measure_pair`, as the Markdown row `name`."""
    run_count, control_seconds, seedbed_seconds, ratio, control_memory, seedbed_memory = map(
        statistics.median, zip(*pairs, strict=True)
    )
    ratios = f" ({', '.join(f'{pair[3]:.1f}' for pair in pairs)})" if len(pairs) > 1 else ""
    times = f"{control_seconds:.1f} | {seedbed_seconds:.1f} | {ratio:.1f}{ratios}"
    return f"| {name} | {run_count:.0f} | {times} | {control_memory:,.0f} | {seedbed_memory:,.0f} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--table", choices=TABLES, default="sweeps")
    parser.add_argument("--only", nargs="+", metavar="CASE")
    parser.add_argument("--repeats", type=int, default=1)
    options = parser.parse_args()
    print("| Case | Runs | Control s | seedbed s | Ratio | Control MB | seedbed MB |\n|---|--:|--:|--:|--:|--:|--:|")
    for name, overrides in TABLES[options.table].items():
        if not options.only or name in options.only:
            print(format_table_row(name, [measure_pair(overrides) for _ in range(options.repeats)]), flush=True)
