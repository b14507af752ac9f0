"""`experiment=forecast` on eight competition panels, beside the published MASE of other methods.

python benchmarks/competitions.py [--pretrained] [--out DIRECTORY] [PANEL ...]

Each panel is $SEEDBED_DATA/panels/NAME.csv.gz, a long table of training and test values together.
docs/benchmarks/forecasting.md gives their sources. A finished sweep in DIRECTORY is not run again.
"""

import argparse
import os
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import seedbed


class Panel(NamedTuple):
    """A competition's horizon and season, and the MASE that was published for it."""

    time: str
    horizon: int
    season: int
    theta: float
    ets: float
    arima: float
    best: float  # the lowest published MASE that was found


PANELS = {
    "m3_monthly": Panel("date", 18, 12, 0.855, 0.863, 0.875, 0.831),
    "m3_quarterly": Panel("date", 8, 4, 1.119, 1.144, 1.192, 1.087),
    "tourism_monthly": Panel("date", 24, 12, 1.666, 1.531, 1.483, 1.449),
    "tourism_quarterly": Panel("date", 8, 4, 1.648, 1.599, 1.597, 1.597),
    "hospital": Panel("date", 12, 12, 0.764, 0.770, 0.784, 0.740),
    "car_parts": Panel("date", 12, 12, 1.250, 1.220, 1.119, 0.797),
    "m4_hourly": Panel("step", 48, 24, 2.455, 1.610, 1.030, 0.734),
    "m4_weekly": Panel("step", 13, 1, 2.637, 2.550, 2.360, 1.970),
}


def compute_panel_scores(name: str, experiment: str, output_directory: Path) -> dict[str, float]:
    """Run `experiment` on the panel `name`, and return the test MASE of every baseline and of the blend."""
    panel = PANELS[name]
    path = Path(os.environ.get("SEEDBED_DATA", "data")) / "panels" / f"{name}.csv.gz"
    results = seedbed.train(
        "-m",
        f"experiment={experiment}",
        f"data.path='{path}'",
        f"data.time={panel.time}",
        "data.target=value",
        "data.series=[series]",
        f"data.horizon={panel.horizon}",
        f"data.season={panel.season}",
        "data.split=series",
        f"data.test_size={panel.horizon}",
        f"data.val_size={panel.horizon}",
        "refit=true",  # the last fit of refit=all comes after the test, so it changes no score
        f"hydra.sweep.dir='{output_directory / experiment / name}'",
    )
    assert results.report is not None
    scores = {group["name"]: group["mean"] for group in results.report["groups"]}
    return scores | {ensemble["name"]: ensemble["test"] for ensemble in results.report["ensembles"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("panels", nargs="*", metavar="PANEL", help=", ".join(PANELS))
    parser.add_argument("--pretrained", action="store_true", help="add Chronos-2 to the blend")
    parser.add_argument("--out", type=Path, default=Path("logs/competitions"))
    options = parser.parse_args()
    if unknown := set(options.panels) - set(PANELS):
        parser.error(f"there is no panel {', '.join(sorted(unknown))}")
    experiment = "forecast_pretrained" if options.pretrained else "forecast"
    scores_by_panel = {name: compute_panel_scores(name, experiment, options.out) for name in options.panels or PANELS}

    print("\n| Panel | Blend | Seasonal naive | Our Theta | Our ETS | Theta | ETS | ARIMA | Best found |")
    print("|---|" + "--:|" * 8)
    for name, scores in scores_by_panel.items():
        panel = PANELS[name]
        seedbed_scores = [
            scores["blend"],
            scores.get("seasonal_naive", scores["last_value"]),
            scores["theta"],
            scores["ets"],
        ]
        cells = [f"{value:.3f}" for value in (*seedbed_scores, panel.theta, panel.ets, panel.arima, panel.best)]
        print(f"| `{name}` | {' | '.join(cells)} |")
    blends = [(scores["blend"], PANELS[name]) for name, scores in scores_by_panel.items()]
    win_count = sum(blend < min(panel.theta, panel.ets, panel.arima) for blend, panel in blends)
    ratio = geometric_mean(blend / panel.best for blend, panel in blends)
    print(f"\nThe blend is ahead of the published Theta, ETS and ARIMA on {win_count} of {len(scores_by_panel)}.")
    print(f"Its MASE over the best found is {ratio:.3f}, as a geometric mean.")


if __name__ == "__main__":
    main()
