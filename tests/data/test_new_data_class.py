"""A new kind of data, written from the contract in data/base.py."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch

from seedbed.data.base import Data, DataSpec
from seedbed.data.splits import split_groups

JOB = "data=none data._target_=test_new_data_class.Radii model=mlp model.width=32"


@dataclass(eq=False, kw_only=True)
class Radii(Data):
    fault: str = ""

    def load(self):
        self.x = torch.rand(200, 2, dtype=torch.float64 if self.fault == "float64" else torch.float32)
        self.y = self.x.norm(dim=1, keepdim=True).float()
        self.spec = DataSpec(shape=(2,), outputs=1)
        self.set_splits(split_groups(self, groups=np.arange(200)))

    def gather(self, examples):
        y = self.y[examples, 0] if self.fault == "flat_target" else self.y[examples]
        return {"x": self.x[examples], "observed": self.y[examples], "y": y}

    def get_targets(self, examples):
        return self.y.numpy()[examples]


def test_three_methods_suffice(train):
    run = train(f"{JOB} baselines=true +data.batch_size=8 optimizer.lr=0.01")
    assert run.result["metrics"]["test"]["r2"] > 0.8 and "no baselines: Radii" in run.text


@pytest.mark.parametrize(
    "fault, message", [("float64", "Convert it to float32"), ("flat_target", "= (2, 1), and returned shape (2,)")]
)
def test_batch_that_breaks_the_contract_raises_an_error(train, fault, message):
    run = train(f"{JOB} +data.fault={fault}")
    assert run.status == 1 and message in run.text
