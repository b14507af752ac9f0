"""Loading a checkpoint from another user runs none of the code that it names."""

import os
import sys
from pathlib import Path

import pytest
import synthetic_data
import torch

import seedbed as api
from seedbed.errors import UserError

CHECKPOINT = Path(__file__).parents[2] / "stored/format-1/runs/arrays-outputs/model.ckpt"
UNTRUSTED_MESSAGE = "was not trained by you on this machine"


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def update_config(group, **node):
    return lambda checkpoint: checkpoint["config"][group].update(node)


@pytest.mark.parametrize(
    "modify, message",
    [
        (lambda checkpoint: checkpoint.update(extra=Payload()), "holds more than tensors and plain containers"),
        (update_config("model", _target_="acts_when_imported.Net"), UNTRUSTED_MESSAGE),
        (update_config("data", _target_="acts_when_imported.Data"), UNTRUSTED_MESSAGE),
        (update_config("task", _target_="acts_when_imported.Task"), UNTRUSTED_MESSAGE),
        (update_config("model", _target_="os.mkdir", path="ran"), UNTRUSTED_MESSAGE),
        (update_config("model", _target_="seedbed.utils.storage.os.mkdir", path="ran"), UNTRUSTED_MESSAGE),
        (update_config("model", _target_="seedbed.models.mlp.nn.Linear"), UNTRUSTED_MESSAGE),
        (update_config("data", path={"_target_": "os.mkdir", "path": "ran"}), UNTRUSTED_MESSAGE),
        (update_config("data", path=[[{"_target_": "seedbed.data.arrays.Arrays"}]]), UNTRUSTED_MESSAGE),
        (lambda checkpoint: checkpoint.update(format=99), "has format 99.*Upgrade seedbed"),
        (lambda checkpoint: checkpoint["state_dict"].popitem(), "does not fit the model class"),
    ],
)
def test_modified_unsigned_checkpoint_raises_an_error_and_runs_no_code(tmp_path, monkeypatch, modify, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("acts_when_imported.py").write_text("import os\nos.mkdir('ran')\n")
    checkpoint = torch.load(CHECKPOINT)
    modify(checkpoint)
    torch.save(checkpoint, "model.ckpt")
    with pytest.raises(UserError, match=message):
        api.load("model.ckpt")
    assert not Path("ran").exists()


def test_external_model_needs_trust_code_unless_signed_by_this_user(train, seedbed, tmp_path, monkeypatch):
    Path("trusted_net.py").write_text("from seedbed.models import mlp\n\nclass Net(mlp.Linear):\n    pass\n")
    data = synthetic_data.write_arrays(tmp_path)
    external, shipped = train(f"{data} model=linear model._target_=trusted_net.Net"), train(f"{data} model=linear")
    assert seedbed("predict", external.directory, "arrays.npz").status == 0

    monkeypatch.setattr("seedbed.training.artifacts.checkpoint_io.get_signing_key", lambda: b"another user's")
    del sys.modules["trusted_net"]
    rejected = seedbed("predict", external.directory, "arrays.npz")
    assert rejected.status == 1 and "--trust-code" in rejected.text and "trusted_net" not in sys.modules
    assert seedbed("predict", external.directory, "arrays.npz", "--trust-code").status == 0
    assert seedbed("predict", shipped.directory, "arrays.npz").status == 0
