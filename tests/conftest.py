import gc
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

# Small tests run faster on one thread, and a process that has used more cannot fork a sweep's workers.
os.environ["OMP_NUM_THREADS"] = "1"
gc.set_threshold(100_000, 20, 100)  # composing a config makes thousands of objects, which keep the collector busy
ROOT = Path(__file__).parent.parent


@pytest.fixture(autouse=True, scope="session")
def isolate_cache(tmp_path_factory):
    session_directory = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:  # the workers share the cache, so that IMDB is decoded once
        session_directory = session_directory.parent
    os.environ["SEEDBED_CACHE"] = str(session_directory / "cache")
    os.environ["XDG_CONFIG_HOME"] = str(tmp_path_factory.mktemp("config"))  # holds the key that signs checkpoints


@pytest.fixture(scope="session")
def real_data():
    """The directory of public data sets: $SEEDBED_DATA, or shared/data beside the checkout."""
    directory = Path(os.environ.get("SEEDBED_DATA", ROOT.parent / "shared" / "data")).absolute()
    if not (directory / "m5").is_dir():
        pytest.skip("needs the public data sets: point SEEDBED_DATA at them")
    os.environ["SEEDBED_DATA"] = str(directory)
    return directory


@dataclass
class CommandResult:
    status: int
    text: str  # all that was printed, on one line
    directory: Path

    @property
    def result(self):
        return json.loads((self.directory / "result.json").read_text())

    @property
    def runs(self):
        """The directories of a sweep's finished runs, by their path inside it."""
        paths = sorted(self.directory.glob("[!.]*/**/result.json"))
        return {path.parent.relative_to(self.directory).as_posix(): path.parent for path in paths}


@pytest.fixture
def seedbed(tmp_path, monkeypatch, capfd):
    """Runs the seedbed command in this process, from an empty directory."""
    from seedbed.cli import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["seedbed"])
    monkeypatch.setattr(sys, "path", [*sys.path, str(ROOT / "tests")])

    def run(*arguments, directory=tmp_path):
        status = main([str(argument) for argument in arguments])
        return CommandResult(status, " ".join(" ".join(capfd.readouterr()).split()), directory)

    return run


@pytest.fixture
def train(seedbed, tmp_path):
    """A short run or sweep, without baselines unless `overrides` enables them."""
    directories = (tmp_path / f"out{number}" for number in range(1000))

    def run(overrides, directory=None):
        directory = directory or next(directories)
        arguments = overrides.split()
        output_overrides = [f"hydra.run.dir={directory}", f"hydra.sweep.dir={directory}"]
        flags = [argument for argument in arguments if argument.startswith("-")]
        settings = [argument for argument in arguments if argument not in flags]
        return seedbed(
            "train",
            *flags,
            "baselines=false",
            "trainer.max_epochs=2",
            *settings,
            *output_overrides,
            directory=directory,
        )

    return run


@pytest.fixture
def spawn(tmp_path):
    """Starts train.py as a user would, in a process group of its own."""
    started = []

    def start(overrides, **options):
        command = [sys.executable, str(ROOT / "train.py"), *overrides.split()]
        environment = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        started.append(
            subprocess.Popen(command, cwd=tmp_path, env=environment, start_new_session=True, **pipes, **options)
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()
        process.stdout.close()


@pytest.fixture
def mock_cpu_machine(monkeypatch):
    """Hides the machine's accelerators, and clears the cached CUDA status before and after the test."""
    import torch
    from lightning.pytorch.accelerators import MPSAccelerator

    from seedbed.utils import devices

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")  # and restored afterwards
    monkeypatch.setattr(MPSAccelerator, "is_available", staticmethod(lambda: False))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    get_cuda_status = devices.get_cuda_status
    get_cuda_status.cache_clear()
    yield
    get_cuda_status.cache_clear()
