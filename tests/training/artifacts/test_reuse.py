"""Finished runs are reused after an edit without effect, and are retrained after any other edit."""

import json
import shutil
import sys
from importlib import import_module, invalidate_caches
from pathlib import Path

import pytest
import synthetic_data
from synthetic_data import write_arrays

import seedbed as api
from seedbed.results.audit import executed_sources
from seedbed.results.source_hash import clear_source_caches, compute_source_hash
from seedbed.training.artifacts.job_inputs import SHARED_CODE_NAMES

PROJECT = {
    "net.py": '''
import wandb_like
import tools.maths
from parts import WIDTH, Block
from registry import *
from torch import nn

RATE = 0.1
OTHER_RATE = 0.2


class Net(nn.Module):
    """Documented."""

    def forward(self, x):
        from lazy import late
        return late(Block(WIDTH, RATE)(tools.maths.double(x))) + starred()


class Unused(nn.Module):
    rate = OTHER_RATE


if __name__ == "__main__":
    print(1)
''',
    "parts/__init__.py": "from .block import Block\nfrom constants import WIDTH\n",
    "parts/block.py": "class Block:\n    size = 1\n\n\ndef spare():\n    return 2\n",
    "constants.py": "WIDTH = 8\nDEPTH = 3\n",
    "tools/maths.py": "def double(x):\n    return 2 * x\n\n\ndef triple(x):\n    return 3 * x\n",
    "lazy.py": "def late(x):\n    return x + 1\n",
    "registry.py": "def starred():\n    return 5\n\n\n@register\ndef registered():\n    return 6\n",
    "wandb_like.py": "patch(7)\n\n\ndef __getattr__(name):\n    raise RuntimeError(name)\n",
    "elsewhere.py": "NUMBER = 9\n",
}


@pytest.mark.parametrize(
    "file, before, after, changes_hash",
    [
        ("net.py", "Documented.", "Better documented.", False),
        ("net.py", "RATE = 0.1\n", "# a comment\nRATE = (\n    0.10\n)\n", False),
        ("net.py", "OTHER_RATE = 0.2", "OTHER_RATE = 0.3", True),
        ("net.py", "class Unused(nn.Module)", "import math\nclass Unused(nn.Linear)", True),
        ("net.py", "print(1)", "print(2)", False),
        ("parts/block.py", "return 2", "return 3", True),
        ("constants.py", "DEPTH = 3", "DEPTH = 4", True),
        ("tools/maths.py", "3 * x", "4 * x", True),
        ("elsewhere.py", "9", "10", False),
        ("net.py", "\nRATE = 0.1", "\nRATE = 0.5", True),
        ("net.py", "from torch import nn", "from flax import nn", True),
        ("parts/block.py", "size = 1", "size = 2", True),
        ("constants.py", "WIDTH = 8", "WIDTH = 9", True),
        ("tools/maths.py", "2 * x", "4 * x", True),
        ("lazy.py", "x + 1", "x + 2", True),
        ("registry.py", "return 5", "return 6", True),
        ("registry.py", "return 6", "return 7", True),
        ("wandb_like.py", "patch(7)", "patch(8)", True),
    ],
)
def test_source_hash_after_edit_to_user_project(tmp_path, monkeypatch, file, before, after, changes_hash):
    for name, text in PROJECT.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    clear_source_caches()
    first = compute_source_hash("net.Net")
    assert before in PROJECT[file]
    (tmp_path / file).write_text(PROJECT[file].replace(before, after))
    clear_source_caches()
    assert (compute_source_hash("net.Net") != first) == changes_hash and "net" not in sys.modules


@pytest.mark.parametrize(
    "file, before, after, changes_hash",
    [
        ("metrics/functional.py", "** 2, weight", "** 3, weight", True),
        ("tasks/base.py", "output = self(batch)", "output = 2 * self(batch)", True),
        ("models/blocks.py", "nn.ReLU", "nn.ELU", True),
        ("sweep/executors/vectorized.py", "1e-6", "1e-5", True),
        ("models/mlp.py", "class MLP", "# a comment\nclass MLP", False),
        ("models/tcn.py", "relu", "tanh", False),
        ("report/render/findings.py", "\ndef ", "\ndef renamed_", False),
    ],
)
def test_source_hash_after_edit_to_seedbed(monkeypatch, file, before, after, changes_hash):
    names, path = (*SHARED_CODE_NAMES, "seedbed.models.mlp.MLP"), Path(api.__file__).parent / file
    import_module(f"seedbed.{file.removesuffix('.py').replace('/', '.')}")
    clear_source_caches()
    first = compute_source_hash(*names)
    assert before in path.read_text()
    monkeypatch.setitem(executed_sources, str(path), path.read_text().replace(before, after).encode())
    edited = compute_source_hash(*names)
    assert (edited != first) == changes_hash


def read_groups(sweep):
    return json.loads((sweep.directory / "report.json").read_text())["groups"]


def test_comment_retrains_nothing_and_a_code_edit_supersedes(train, tmp_path):
    job = f"-m {write_arrays(tmp_path)} model=linear model._target_=my_net.Net seed=1,2"

    def run_sweep_with(text):
        Path("my_net.py").write_text(f"from seedbed.models import mlp\n\nclass Net(mlp.Linear):\n    {text}\n")
        invalidate_caches()
        return train(job, tmp_path / "sweep")

    assert len(run_sweep_with("version = 1").runs) == 2
    assert "2 of 2 runs are already finished" in run_sweep_with("version = 1  # the first").text
    edited = run_sweep_with("version = 2")
    assert len(edited.runs) == 4 and [group["n"] for group in read_groups(edited)] == [2]


def test_sweep_predicts_with_the_runs_on_the_current_file(train, tmp_path):
    def run_sweep_on(count):
        return train(f"-m {write_arrays(tmp_path, count=count)} model=linear seed=1", tmp_path / "sweep")

    def predict(directory):
        return api.load(directory).predict("arrays.npz")

    (first_run,) = run_sweep_on(150).runs.values()
    sweep = run_sweep_on(140)
    (second_run,) = set(sweep.runs.values()) - {first_run}
    assert "1 run on other versions" in api.load(sweep.directory).description
    assert predict(sweep.directory).equals(predict(second_run))
    restored = run_sweep_on(150)
    assert len(restored.runs) == 2 and predict(restored.directory).equals(predict(first_run))


def test_file_replaced_during_a_sweep_trains_nothing_under_the_old_fingerprint(train, tmp_path, monkeypatch):
    from seedbed.sweep import runner
    from seedbed.training.datamodules import clear_data_cache

    def replace_file(*arguments, group_jobs=runner.group_compatible_jobs):
        planned = group_jobs(*arguments)
        shutil.copy("other.npz", "arrays.npz")
        clear_data_cache()  # as in a worker on another machine
        return planned

    write_arrays(tmp_path, count=140)
    shutil.move("arrays.npz", "other.npz")
    monkeypatch.setattr(runner, "group_compatible_jobs", replace_file)
    sweep = train(f"-m {write_arrays(tmp_path)} model=linear,gru seed=1,2")
    assert sweep.status == 1 and not sweep.runs and "changed after this command began" in sweep.text


def test_file_replaced_while_it_is_read_is_read_again(tmp_path, monkeypatch):
    from seedbed.data.arrays import Arrays

    def read_then_replace(self, read=Arrays.read):
        arrays = read(self)
        if len(arrays["x"]) == 150:
            write_arrays(tmp_path, count=140)
        return arrays

    job = write_arrays(tmp_path)
    monkeypatch.setattr(Arrays, "read", read_then_replace)
    assert sum(map(len, synthetic_data.load_data_for(job).splits.values())) == 140


def test_damaged_cache_entries_are_computed_again(train, tmp_path, monkeypatch):
    monkeypatch.setenv("SEEDBED_CACHE", str(tmp_path / "cache"))
    job = f"{write_arrays(tmp_path)} model=linear baselines=true"
    expected = train(job).result["baselines"]
    paths = [path for path in (tmp_path / "cache").iterdir() if path.suffix not in (".crc", ".lock")]
    for damage in (lambda content: content[:100], lambda content: content[:-900] + bytes(100) + content[-800:]):
        for path in paths:
            path.write_bytes(damage(path.read_bytes()))
        assert train(job).result["baselines"] == expected != {}
