"""docs/forecast.md, followed to the letter but for shorter training."""

import re
import shlex
from pathlib import Path

import pandas as pd

GUIDE = (Path(__file__).parents[2] / "docs" / "forecast.md").read_text()
SHORTER = ["model=mlp", "seed=1", "trainer.max_epochs=2"]


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", GUIDE, re.DOTALL)


def test_from_a_till_export_to_a_forecast(seedbed):
    export, train, predict = blocks("sh")
    exec(export.removeprefix("python - <<'END'").removesuffix("END\n"), {})
    assert seedbed(*shlex.split(train.replace("\\\n", ""))[1:], *SHORTER).status == 0
    assert "Using the blend" in seedbed(*shlex.split(predict)[1:]).text

    forecast = pd.read_csv("next_week.csv")
    assert list(forecast) == ["shop", "time", "step", "predicted", "lower", "upper"]
    assert forecast.time.tolist() == [f"2026-01-0{day}" for day in range(1, 8)] * 2
    weekend = pd.to_datetime(forecast.time).dt.day_of_week > 4
    expected = forecast.shop.map({"North": 600, "South": 200}) * (1 + 0.5 * weekend)
    assert (forecast.predicted / expected).between(0.8, 1.2).all()
    assert expected.between(forecast.lower, forecast.upper).all()

    exec(blocks("python")[0], names := {})
    pd.testing.assert_frame_equal(names["forecast"].drop(columns="q0.8"), forecast, check_dtype=False)
