"""A stored run is reused only while everything that it read and imported is the same."""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

PROJECT = """
import glob, importlib, json, os
from dataclasses import dataclass
from pathlib import Path
import lightning as L, numpy as np, pyarrow.parquet, torch
from torch.utils.data import DataLoader
from seedbed.data.arrays import Arrays
import stale_helper

AT_IMPORT = json.loads(Path("at_" + "import.json").read_text())


def read_natively(name):
    return pyarrow.parquet.read_table(name)["x"][0].as_py()


class Items:
    def __len__(self):
        return 2

    def __getitem__(self, index):
        return torch.tensor(float(np.load(sorted(glob.glob("linked/*.npy"))[0])))


class Data(L.LightningDataModule):
    def train_dataloader(self):
        return DataLoader([torch.tensor(read_natively("train" + ".parquet"))])

    def test_dataloader(self):
        return DataLoader(Items(), 2)


class Model(L.LightningModule):
    def __init__(self, activation, parameters_file):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.offset = activation()() + read_natively(parameters_file) + stale_helper.OFFSET + AT_IMPORT
        self.offset += read_natively("literal.parquet") + float(os.environ["STALE_OFFSET"])

    def training_step(self, batch, batch_idx):
        self.offset += batch.item() + json.loads(Path("late" + ".json").read_text())
        self.offset += importlib.import_module("stale_" + "plugin").OFFSET
        Path("output.txt").write_text(str(self.offset))
        return self.weight.square()

    def test_step(self, batch, batch_idx):
        self.log("test/loss", self.offset + batch.mean())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


@dataclass(eq=False, kw_only=True)
class FromSource(Arrays):
    source: str = ""
    cache_dir: str = "cache"

    def read(self):
        self.files = [Path(self.source)]
        return dict(np.load(self.source)) | {"x": np.load("features.npy")}
"""
JOB = (
    "-m data=none data._target_=stale_project.Data model=linear model._target_=stale_project.Model trainer.max_epochs=1 "
    "+model.activation._target_=hydra.utils.get_class +model.activation.path=stale_layers.Activation "
    "+model.parameters_file=parameters.parquet logger=none callbacks=none"
)


def write_parquet(name):
    return lambda value: pa.parquet.write_table(pa.table({"x": [float(value)]}), name)


def write_text(name, template="{}"):
    return lambda value: Path(name).write_text(template.format(value))


# Each writes a number that the test loss adds up.
INPUTS = {
    "glob through a symbolic link": lambda value: np.save("files/a.npy", value),
    "data read by a C library": write_parquet("train.parquet"),
    "model key": write_parquet("parameters.parquet"),
    "path in the code": write_parquet("literal.parquet"),
    "read in a step": write_text("late.json"),
    "read at import": write_text("at_import.json"),
    "imported module": write_text("stale_helper.py", "OFFSET = {}"),
    "dynamic import": write_text("stale_plugin.py", "OFFSET = {}"),
    "get_class": write_text("stale_layers.py", "class Activation:\n    def __call__(self):\n        return {}"),
    "environment variable": lambda value: os.environ.update(STALE_OFFSET=str(value)),
}


@pytest.fixture
def project(seedbed, monkeypatch):
    monkeypatch.setenv("STALE_OFFSET", "0")
    Path("files").mkdir()
    Path("linked").symlink_to("files")
    Path("stale_project.py").write_text(PROJECT)
    for write_input in INPUTS.values():
        write_input(0)
    yield
    for name in [name for name in sys.modules if name.startswith("stale_")]:
        del sys.modules[name]


def read_groups(sweep):
    assert sweep.status == 0, sweep.text
    return [
        (group["n"], group["mean"]) for group in json.loads((sweep.directory / "report.json").read_text())["groups"]
    ]


def test_every_changed_input_trains_again(train, project, tmp_path):
    assert read_groups(train(JOB, tmp_path / "sweep")) == [(1, 0)]
    for expected, (name, write_input) in enumerate(INPUTS.items(), 1):
        write_input(1)
        assert read_groups(train(JOB, tmp_path / "sweep")) == [(1, expected)], name

    Path("unrelated.json").write_text("1")
    INPUTS["read in a step"](0)  # this also supersedes the runs of other seeds
    assert read_groups(train(f"{JOB} seed=2", tmp_path / "sweep")) == [(1, 9)]
    INPUTS["read in a step"](1)
    sweep = train(JOB, tmp_path / "sweep")
    assert "1 of 1 runs are already finished" in sweep.text and read_groups(sweep) == [(1, 10)]


def test_changed_input_restarts_interrupted_run_and_separates_sweeps(train, seedbed, project, tmp_path):
    before = train(JOB, tmp_path / "sweep")
    (run_directory,) = before.runs.values()
    shutil.copytree(before.directory, "before")
    inputs = json.loads((run_directory / "result.json").read_text())["inputs"]
    (run_directory / "result.json").unlink()
    (run_directory / "inputs.jsonl").write_text("".join(f"{json.dumps(item)}\n" for item in inputs.items()))
    INPUTS["read in a step"](5)
    after = train(JOB, tmp_path / "sweep")
    assert "because late.json has changed" in after.text and run_directory not in after.runs.values()
    assert [mean for _, mean in read_groups(seedbed("report", "before", after.directory, "--out", "."))] == [0, 5]


def test_sweep_over_data_files_reports_each_and_sees_undeclared_file(train, project, tmp_path):
    generator = np.random.default_rng(0)
    features = generator.normal(size=(100, 2))
    np.save("features.npy", features)
    for column, name in enumerate(["a", "b"]):
        np.savez(name, y=features[:, column])
    job = "-m data=arrays data.path=. data._target_=stale_project.FromSource +data.source=a.npz,b.npz model=linear baselines=true"

    def read_ridge_errors():
        train(job, tmp_path / "sweep")
        return [
            group["mean"]
            for group in json.loads(Path("sweep/report.json").read_text())["groups"]
            if group["label"].endswith("ridge")
        ]

    errors = read_ridge_errors()
    assert len(errors) == 2 and max(errors) < 0.1
    np.save("features.npy", generator.normal(size=(100, 2)))
    errors = read_ridge_errors()
    assert len(errors) == 2 and min(errors) > 0.5


def test_many_files_are_recorded_as_one_pattern(tmp_path):
    from seedbed.results.inputs import MAX_FILE_COUNTS, InputRecorder, compute_version

    paths = [tmp_path / "images" / f"{index}.png" for index in range(200)]
    paths[0].parent.mkdir()
    for path in paths:
        path.write_text("0")
    with InputRecorder(tmp_path, []).record() as inputs:
        assert all(path.read_text() for path in paths)
    assert len(inputs) == MAX_FILE_COUNTS[0] + 1
    paths[-1].write_text("11")
    assert [key for key in inputs if compute_version(key, tmp_path) != inputs[key]] == ["pattern:images/*.png"]


def test_code_edited_before_a_worker_imports_it_is_not_stored(train, project, monkeypatch):
    from seedbed.sweep import runner

    def edit_after_planning(*arguments, plan=runner.plan_work_items):
        INPUTS["get_class"](30)
        del sys.modules["stale_layers"]  # as in a worker on another machine
        return plan(*arguments)

    monkeypatch.setattr(runner, "plan_work_items", edit_after_planning)
    sweep = train(JOB)
    assert sweep.status == 1 and not sweep.runs and "code was edited after this command began" in sweep.text
