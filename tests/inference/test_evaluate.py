"""`seedbed evaluate` scores no training data, and gives no verdict where it cannot know."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

STORED = Path(__file__).parents[1] / "stored" / "format-2"


def assert_no_verdict(outcome, reason):
    assert outcome.status == 0 and reason in outcome.text
    report = json.loads(Path("evaluation/report.json").read_text())
    assert not report["comparisons"] and not report["blend_comparisons"]
    for suffix in ("html", "md", "tex", "json"):
        assert reason in Path(f"evaluation/report.{suffix}").read_text("utf-8")


def test_rows_that_any_configuration_was_trained_on_are_not_scored(train, seedbed):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(130, 4)), columns=[*"abc", "y"])
    frame[:100].to_csv("table.csv", index=False)
    sweep = train("-m data=table data.path=table.csv data.target=y model=linear refit=all,false trainer.max_epochs=1")
    frame[::-1].round(2).to_csv("table.csv", index=False)
    assert "100 of 130 examples excluded" in seedbed("evaluate", sweep.directory, "table.csv").text
    frame[:100].to_csv("table.csv", index=False)
    assert_no_verdict(seedbed("evaluate", sweep.directory, "table.csv"), "trained or tuned on all of this input")


def test_runs_without_signatures_get_no_verdict(seedbed):
    outcome = seedbed("evaluate", STORED / "sweep", STORED / "inputs/outputs.npz")
    assert_no_verdict(outcome, "overlap with the training data cannot be ruled out")
