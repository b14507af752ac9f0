"""Optional packages are imported lazily, and objects are frozen after the imports."""

import subprocess
import sys
from importlib.util import find_spec

import pytest


@pytest.mark.parametrize("nanobind", [True, False])
def test_startup_defers_the_extras_and_unfreezes_at_exit_only_for_nanobind(tmp_path, nanobind):
    """Small fakes of torch, torchmetrics and transformers keep this quick."""
    (tmp_path / "torch.py").write_text("class nb_func:\n    __module__ = 'nanobind'" if nanobind else "")
    (tmp_path / "torchmetrics.py").write_text("from transformers import AutoModel")
    (tmp_path / "transformers.py").write_text("print('imported')\nclass AutoModel:\n    name = 'real'")
    script = """
import atexit, gc
atexit.register(lambda: print(gc.get_freeze_count() == 0))
from seedbed.utils.startup import optimize_imports
with optimize_imports():
    import torchmetrics
print("started", gc.get_freeze_count() > 0)
print(torchmetrics.AutoModel.name)
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert output.split() == ["started", "True", "imported", "real", str(nanobind)]


def test_the_installed_extras_are_not_imported_at_startup():
    extras = [name for name in ("transformers", "torchvision") if find_spec(name)]
    if not extras:
        pytest.skip("needs the transformers or the timm extra")
    script = "import sys, seedbed.utils.startup as startup\nwith startup.optimize_imports(): import seedbed.run\nprint(*sys.modules)"
    assert not set(extras) & set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
