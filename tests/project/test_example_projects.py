"""The commands in each README of examples/, run as they stand."""

import json
import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def read_report(seedbed, tmp_path):
    def run(name):
        shutil.copytree(EXAMPLES / name, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("logs"))
        assert sum(len(path.read_text().splitlines()) for path in tmp_path.glob("*.py")) < 80
        script = re.search(r"```sh\n(.*?)```", (tmp_path / "README.md").read_text(), re.DOTALL)[1]
        for program, *arguments in map(shlex.split, script.replace("\\\n", "").splitlines()):
            if program == "python":
                runpy.run_path(arguments[0], run_name="__main__")
            else:
                outcome = seedbed(*arguments)
                assert outcome.status == 0, outcome.text
        (report,) = tmp_path.glob("logs/*/report.json")
        return json.loads(report.read_text()), outcome.text

    return run


def verdicts(report):
    return {(comparison["a"], comparison["b"]): comparison["verdict"] for comparison in report["comparisons"]}


def test_lightning_project(read_report):
    report, text = read_report("lightning_project")
    assert verdicts(report) == {("model.net.width=64", "model.net.width=2"): "better"}
    assert report["groups"][0]["mean"] > 0.9 and "359 test" in text
    assert "seedbed" not in (EXAMPLES / "lightning_project/digits.py").read_text()


def test_dataset_on_disk(read_report):
    report, _ = read_report("dataset_on_disk")
    assert verdicts(report) == {("model=tcn", "majority"): "better"} and report["groups"][0]["min"] > 0.9


def test_fields(read_report):
    report, _ = read_report("fields")
    assert report["boards"][0]["metric"] == "worst_cell" and verdicts(report)["model=stencil", "mean"] == "better"
