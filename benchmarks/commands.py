"""Seconds and peak memory of each command, on generated files of a usual size and of ten times that.

    python benchmarks/commands.py [KIND ...]

Each sweep has two seeds and one epoch, so that reading, baselines, result files and the report stand out.
`export` is timed only where the onnx extra is installed.
"""

import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from speed import measure_command

TRAIN = Path(__file__).parent.parent / "train.py"
SEEDBED = ["-c", "import sys; from seedbed.cli import main; sys.exit(main())"]


def write_table(path, row_count, rng):
    frame = pd.DataFrame(rng.normal(size=(row_count, 16)).round(3)).add_prefix("number")
    for count in (3, 10, 50, 500):
        frame[f"category{count}"] = np.char.add("c", rng.integers(count, size=row_count).astype(str))
    frame["left"] = np.where(frame.number0 * frame.number1 + rng.logistic(size=row_count) > 0, "yes", "no")
    frame.to_csv(path, index=False)
    return "data=table data.target=left model=tabm"


def write_recordings(path, count, rng):
    recording, step = np.divmod(np.arange(count * 100), 100)
    label = rng.integers(4, size=count)[recording]
    frame = pd.DataFrame({"recording": recording, "step": step, "label": np.char.add("g", label.astype(str))})
    for axis in "xyz":
        frame[axis] = (np.sin(step * (1 + label) / 30) + rng.normal(0, 2, len(step))).round(3)
    frame.to_csv(path, index=False)
    return "data=recordings data.recording=recording data.time=step data.label=label model=inception"


def generate_daily_sales(shop_count, rng):
    dates = pd.date_range("2022-01-03", periods=730, name="date")
    means = np.outer(1 + 0.4 * (dates.day_of_week > 4), rng.uniform(5, 200, shop_count))
    return pd.DataFrame(rng.poisson(means), dates).add_prefix("shop")


def write_forecast(path, shop_count, rng):
    sales = generate_daily_sales(shop_count, rng).reset_index().melt("date", var_name="shop", value_name="units")
    sales.to_csv(path, index=False)
    return "data=timeseries data.time=date data.target=units data.series=[shop] data.horizon=14 model=nhits"


def write_quantiles(path, shop_count, rng):
    sales = generate_daily_sales(shop_count, rng)
    sales.to_csv(path)
    return f"data=timeseries data.time=date data.target=[{','.join(sales)}] data.horizon=14 task=quantile model=mlp"


def write_fleet(path, machine_count, rng):
    frames = []
    for unit in range(machine_count):
        lifetime, has_failed = rng.integers(120, 300), unit % 4 > 0
        time = np.arange(1, lifetime if has_failed else rng.integers(60, lifetime))
        sensors = np.exp((time - lifetime) / 50)[:, None] + rng.normal(0, 0.1, (len(time), 10))
        frames.append(pd.DataFrame(sensors.round(3)).add_prefix("s").assign(unit=unit, time=time, failed=has_failed))
    pd.concat(frames).to_csv(path, index=False)
    return "data=run_to_failure data.failed=failed model=tcn"


def write_text(path, count, rng):
    labels = rng.integers(5, size=count)
    words = rng.zipf(1.2, (count, 60)) % 30_000 + labels[:, None] * (rng.random((count, 60)) < 0.1)
    texts = [" ".join(f"w{word}" for word in row) for row in words]
    pd.DataFrame({"text": texts, "label": np.char.add("team", labels.astype(str))}).to_csv(path, index=False)
    return "data=text data.representation=bag model=mlp"


def write_images(path, count, rng):
    for index in range(count):
        directory = path / f"class{index % 5}"
        directory.mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(0, 200, (32, 32, 3)) + 2 * (index % 5)
        Image.fromarray(pixels.astype(np.uint8)).save(directory / f"{index}.png")
    return "data=images model=cnn"


KINDS = {  # the writer, the typical size, and the unit of that size
    "table": (write_table, 10_000, "rows"),
    "recordings": (write_recordings, 300, "recordings"),
    "forecast": (write_forecast, 50, "series"),
    "quantiles": (write_quantiles, 50, "series"),
    "fleet": (write_fleet, 100, "units"),
    "text": (write_text, 5_000, "texts"),
    "images": (write_images, 1_000, "images"),
}


def time_commands(kind, factor, directory):
    write, size, unit = KINDS[kind]
    suffix = "" if kind == "images" else ".csv"
    data, new, sweep = directory / f"data{suffix}", directory / f"new{suffix}", directory / "sweep"
    overrides = write(data, factor * size, np.random.default_rng(0)).split()
    write(new, factor * size, np.random.default_rng(1))
    sweep_overrides = [f"data.path={data}", "trainer.max_epochs=1", "seed=1,2", f"hydra.sweep.dir={sweep}"]
    measurements = [measure_command([TRAIN, "-m", *overrides, *sweep_overrides], directory)]
    commands = [
        ["predict", sweep, new, "--out", directory / "out.csv"],
        ["evaluate", sweep, new, "--out", directory / "evaluation"],
        ["report", sweep],
    ]
    if find_spec("onnx"):
        commands.append(["export", min(sweep.rglob("model.ckpt")).parent, "--out", directory / "model.onnx"])
    measurements += [measure_command([*SEEDBED, *command], directory) for command in commands]
    seconds = " | ".join(f"{seconds:.1f}" for seconds, _, _ in measurements)
    print(
        f"| {kind} | {factor * size:,} {unit} | {seconds} | {max(peak for _, peak, _ in measurements):,.0f} |",
        flush=True,
    )


if __name__ == "__main__":
    columns = ["train", "predict", "evaluate", "report", *(["export"] if find_spec("onnx") else []), "Peak MB"]
    print(f"| Data | Size | {' | '.join(columns)} |\n|---|---|{'--:|' * len(columns)}")
    for kind in sys.argv[1:] or KINDS:
        for factor in (1, 10):
            with tempfile.TemporaryDirectory() as temporary_directory:
                time_commands(kind, factor, Path(temporary_directory))
