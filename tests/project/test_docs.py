"""The guides, followed to the letter."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

ROOT = Path(__file__).parents[2]


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def run_shell(script, directory):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-ec", script], cwd=directory, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="needs bash")
def test_adding_a_model_a_data_set_and_a_task(tmp_path):
    files = re.findall(r"`([\w/.]+)`:\n\n```\w+\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL)
    for name, content in files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    run_shell(read_code_blocks("extending.md", "sh")[0].strip() + " --config-dir conf", tmp_path)
    group = json.loads((tmp_path / "logs/tremors/report.json").read_text())["groups"][0]
    assert (len(files), group["name"], group["n"]) == (5, "model=pooled", 3) and group["min"] > 0.9


def test_plain_lightning_script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spending = np.random.default_rng(0).normal(size=300)
    pd.DataFrame({"spending": spending, "left": np.where(spending < 0, "yes", "no")}).to_csv(
        "customers.csv", index=False
    )
    exec(read_code_blocks("extending.md", "python")[-1], names := {})
    assert names["trainer"].callback_metrics["test/accuracy"] > 0.9


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_and_source_paths_exist():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/README.md")]
    links = [(page, *link) for page in pages for link in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text())]
    targets = [(page.parent / path if path else page, anchor) for page, path, anchor in links]
    targets += [(ROOT / path, "") for page in pages for path in re.findall(r"`(src/[\w/.]+)`", page.read_text())]
    broken = [
        (path, anchor) for path, anchor in targets if not path.exists() or (anchor and anchor not in list_anchors(path))
    ]
    assert len(targets) > 50 and broken == []
