"""Every shipped DataModule and task works under a plain Lightning Trainer, without Hydra or seedbed.training."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import synthetic_data
import torch
import yaml
from lightning import Trainer, seed_everything
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import TensorDataset

from seedbed.data.arrays import Arrays, SequenceSum
from seedbed.data.base import Data, DataSpec
from seedbed.data.datasets import SplitDataset
from seedbed.data.ett import ETT
from seedbed.data.images import Images
from seedbed.data.recordings import Recordings
from seedbed.data.run_to_failure import Cmapss, RunToFailure
from seedbed.data.splits import split_groups
from seedbed.data.table import Tabular
from seedbed.data.text import Text
from seedbed.data.timeseries import M5, TimeSeries
from seedbed.models.mlp import MLP, Linear
from seedbed.tasks.classification import Classification
from seedbed.tasks.multilabel import Multilabel
from seedbed.tasks.optimization import Optimization
from seedbed.tasks.quantile import Quantile
from seedbed.tasks.regression import Regression

X = np.random.default_rng(0).normal(size=(120, 3))
TARGETS = {"classification": X.argmax(1), "multilabel": (X > 0).astype(int), "regression": 100 + 10 * X[:, :2]}
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}


@dataclass(eq=False, kw_only=True)
class MinimalData(Data):
    """Implements only the required methods."""

    task: str = "classification"

    def load(self):
        self.x, self.y = torch.tensor(X).float(), torch.tensor(TARGETS[self.task])
        self.labels = ["a", "b", "c"] if self.task == "classification" else None
        self.spec = DataSpec(shape=(3,), outputs=2 if self.task == "regression" else 3)
        self.set_splits(split_groups(self, groups=np.arange(len(X))))

    def gather(self, examples):
        return {"x": self.x[examples], "observed": self.y[examples], "y": self.y[examples].float()}

    def get_targets(self, examples):
        return self.y.numpy()[examples]

    @property
    def default_task(self):
        return self.task


def write_csv(directory, frame):
    frame.to_csv(directory / "data.csv", index=False)
    return str(directory / "data.csv")


def create_table(directory):
    frame = pd.DataFrame(X, columns=["a", "b", "c"]).assign(label=np.where(X[:, 0] + X[:, 1] > 0, "yes", "no"))
    return Tabular(path=write_csv(directory, frame), target="label")


def create_arrays(directory, task):
    np.savez(directory / "data.npz", x=X, y=TARGETS[task])
    return Arrays(path=str(directory / "data.npz"))


def create_images(directory):
    synthetic_data.write_images(directory, count=8)
    return Images(path=str(directory / "pictures"))


def create_text(directory):
    return Text(path=write_csv(directory, synthetic_data.create_review_table(60)))


def create_recordings(directory):
    recording = np.arange(len(X)) // 4
    frame = pd.DataFrame({"recording": recording, "label": np.array(["a", "b"])[recording % 2], "value": X[:, 0]})
    return Recordings(path=write_csv(directory, frame), val_size=6)


def create_forecast_data(directory, data_class):
    path = write_csv(directory, synthetic_data.create_sales_table(days=70))
    return data_class(path=path, time="date", target="units", series=["store"], future=["promo"], window=7, horizon=2)


def create_ett(directory):
    dates = pd.date_range("2020-01-01", periods=600 * 24, freq="h")
    frame = pd.DataFrame({"date": dates, "OT": np.random.default_rng(0).normal(size=len(dates))})
    return ETT(path=write_csv(directory, frame), time="date", target="OT", window=4, epoch_examples=64, max_origins=20)


def create_fleet(directory):
    return RunToFailure(path=write_csv(directory, synthetic_data.create_engine_table()), window=8)


def create_cmapss(directory):
    random = np.random.default_rng(0)
    for split, engine_count in (("train", 10), ("test", 3)):
        keys = [(unit, cycle) for unit in range(1, engine_count + 1) for cycle in range(1, 15 + unit)]
        rows = np.hstack([keys, random.normal(size=(len(keys), 24))])
        np.savetxt(directory / f"{split}_FD001.txt", rows, fmt="%g")
    np.savetxt(directory / "RUL_FD001.txt", [3, 9, 5], fmt="%d")
    return Cmapss(path=str(directory), time="cycle", window=8)


def create_split_dataset(directory, task):
    return SplitDataset(TensorDataset(torch.tensor(X), torch.tensor(TARGETS[task])))


TASKS = {"classification": Classification, "multilabel": Multilabel, "regression": Regression}
CASES = {
    "Tabular": (create_table, Classification),
    "Images": (create_images, Classification),
    "Text": (create_text, Classification),
    "Recordings": (create_recordings, Classification),
    "Arrays": (partial(create_arrays, task="multilabel"), Multilabel),
    "SequenceSum": (lambda _: SequenceSum(examples=60, test_examples=10, length=4, test_length=4), Regression),
    "TimeSeries": (partial(create_forecast_data, data_class=TimeSeries), Quantile),
    "M5": (partial(create_forecast_data, data_class=M5), Regression),
    "ETT": (create_ett, Regression),
    "RunToFailure": (create_fleet, Quantile),
    "Cmapss": (create_cmapss, Regression),
    "SplitDataset": (partial(create_split_dataset, task="regression"), Quantile),
    **{f"SplitDataset-{task}": (partial(create_split_dataset, task=task), TASKS[task]) for task in TASKS},
    **{f"MinimalData-{task}": (lambda _, task=task: MinimalData(task=task), TASKS[task]) for task in TASKS},
}


def test_cases_cover_every_shipped_datamodule():
    configs = [yaml.safe_load(path.read_text()) for path in (Path(__file__).parents[2] / "conf/data").glob("*.yaml")]
    targets = [config["_target_"] for config in configs if str(config.get("_target_")).startswith("seedbed.")]
    assert targets and {target.rpartition(".")[2] for target in targets} <= CASES.keys()


@pytest.mark.parametrize("name", CASES)
def test_fit_validate_test_and_predict(name, tmp_path):
    create_data, task_class = CASES[name]
    primary = task_class.metric_names[0]

    data = create_data(tmp_path)
    data.setup()
    task = task_class.from_model(partial(MLP, width=8), data.spec)
    checkpoint = ModelCheckpoint(tmp_path / "checkpoints", monitor=f"val/{primary}")
    trainer = Trainer(max_epochs=2, callbacks=[checkpoint], **QUIET)
    trainer.fit(task, data)
    (val_scores,) = trainer.validate(task, data, ckpt_path="best", verbose=False)
    (test_scores,) = trainer.test(task, data, verbose=False)
    predicted = torch.cat(trainer.predict(task, data))

    assert val_scores[f"val/{primary}"] == pytest.approx(float(checkpoint.best_model_score))
    assert set(test_scores) == {f"test/{metric}" for metric in task_class.metric_names}
    assert np.isfinite(list(test_scores.values())).all() and predicted.isfinite().all()
    assert len(predicted) == len(data.splits["test"] if isinstance(data, Data) else data.datasets["test"])


def test_metrics_are_in_original_units_and_data_loads_once(tmp_path, monkeypatch):
    seed_everything(0)
    data = create_arrays(tmp_path, "regression")
    data.val_size = 0
    data.setup()
    monkeypatch.delattr(Arrays, "load")  # Data.load raises NotImplementedError
    task = Regression.from_model(Linear, data.spec, optimization=Optimization(torch.optim.SGD, {"lr": 0.5}))
    trainer = Trainer(max_epochs=3, **QUIET, enable_checkpointing=False)
    trainer.fit(task, data)

    examples = data.splits["test"]
    predicted = task.to_original_units(data, examples, torch.cat(trainer.predict(task, data)).numpy())
    expected = np.sqrt(np.mean((predicted - TARGETS["regression"][examples]) ** 2))
    assert trainer.test(task, data, verbose=False)[0]["test/rmse"] == pytest.approx(expected) and expected < 5


def test_train_loader_reshuffles_without_a_trainer():
    data = MinimalData()
    data.setup()
    loader = data.train_dataloader()
    first, second = (torch.cat([batch["example"] for batch in loader]).tolist() for _ in range(2))
    assert first != second and sorted(first) == sorted(second) == data.splits["train"].tolist()


@pytest.mark.parametrize("task, rows_per_example", [("classification", 1), ("multilabel", 3), ("regression", 2)])
def test_required_methods_suffice_for_a_run(train, task, rows_per_example):
    run = train(f"data=none data._target_=test_plain_lightning.MinimalData +data.task={task} model=linear logger=none")
    assert run.status == 0, run.text
    assert len(pd.read_csv(run.directory / "predictions.csv")) == rows_per_example * run.result["sizes"]["test"]
