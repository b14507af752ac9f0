"""Sweeps through the command line: their output files, and resuming after failures."""

import json
import os
import signal
import sys
import time
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest
import synthetic_data
from forked_command import ForkedCommand
from synthetic_data import write_arrays


def read_scores(directory):
    paths = sorted(Path(directory).glob("[!.]*/*/result.json"))
    return {path.relative_to(directory).as_posix(): json.loads(path.read_text())["metrics"] for path in paths}


def get_modification_times(runs):
    return {name: (directory / "result.json").stat().st_mtime_ns for name, directory in runs.items()}


def test_sweep_writes_a_report_that_the_report_command_reproduces(train, seedbed, tmp_path):
    overrides = (
        f"-m {synthetic_data.write_timeseries(tmp_path)} data.future=[promo] model=linear,mlp seed=1,2,3 baselines=true"
    )
    sweep = train(overrides)
    report = json.loads((sweep.directory / "report.json").read_text())
    assert sweep.status == 0 and {
        group["name"]: group["n"] for group in report["groups"] if group["kind"] == "model"
    } == {"model=linear": 3, "model=mlp": 3}
    assert {"a": "model=mlp", "b": "mean", "verdict": "better"} in [
        {k: c[k] for k in ("a", "b", "verdict")} for c in report["comparisons"]
    ]
    for directory in sweep.runs.values():
        assert {"predictions.csv", "model.ckpt", ".hydra"} <= {path.name for path in directory.iterdir()}
        assert list(directory.glob("events.out.*"))
    assert seedbed("report", sweep.directory, "--out", "again").status == 0
    assert json.loads(Path("again/report.json").read_text())["comparisons"] == report["comparisons"]


def test_folds_score_the_heldout_split(train, tmp_path):
    sweep = train(
        f"-m {synthetic_data.write_run_to_failure(tmp_path)} model=mlp data.folds=3 data.fold=0,1,2 seed=1,2 baselines=true"
    )
    assert (
        sweep.status == 0
        and [set(metrics) for metrics in read_scores(sweep.directory).values()] == [{"val", "heldout", "test"}] * 6
    )


def test_added_seeds_and_changed_data_overwrite_no_run(train, tmp_path):
    overrides = f"-m {write_arrays(tmp_path)} model=mlp"
    first = train(f"{overrides} seed=2,3")
    modification_times = get_modification_times(first.runs)
    extended = train(f"{overrides} seed=1,2,3", first.directory)
    assert len(extended.runs) == 3 and "Training 1 runs" in extended.text
    write_arrays(tmp_path, count=140)
    changed = train(f"{overrides} seed=2,3", first.directory)
    assert len(changed.runs) == 5 and modification_times.items() <= get_modification_times(changed.runs).items()


def test_repeated_seed_counts_once(train, tmp_path):
    for extra in ("test=false", "", "baselines=true"):
        sweep = train(f"-m {write_arrays(tmp_path)} model=linear seed=1,2 {extra}", tmp_path / "sweep")
    groups = json.loads((sweep.directory / "report.json").read_text())["groups"]
    assert (groups[0]["n"], groups[0]["lost"], len(groups)) == (2, 0, 4)


@pytest.mark.parametrize("failure_mode, cause", [("raise", "a fault in my model"), ("die", "worker process died")])
def test_failed_job_stops_no_other_and_is_retried(train, tmp_path, failure_mode, cause):
    if failure_mode == "die" and sys.platform == "win32":
        pytest.skip("needs SIGKILL")
    Path(f"broken-{failure_mode}").mkdir()  # not a file, which would be an input of the finished runs too
    overrides = f"-m {write_arrays(tmp_path)} model=mlp model._target_=external_code.Breaks model.depth=2,1 seed=1,2 hydra.launcher.workers=1"
    sweep = train(overrides)
    assert sweep.status == 1 and len(sweep.runs) == 2
    assert cause in sweep.text and f"hydra.sweep.dir={sweep.directory}" in sweep.text
    modification_times = get_modification_times(sweep.runs)
    Path(f"broken-{failure_mode}").rmdir()
    resumed = train(overrides, sweep.directory)
    assert (
        resumed.status == 0
        and len(resumed.runs) == 4
        and modification_times.items() <= get_modification_times(resumed.runs).items()
    )


def test_diverged_job_is_reported(train, tmp_path):
    sweep = train(f"-m {write_arrays(tmp_path)} model=mlp optimizer=sgd optimizer.lr=0.01,1e6 seed=1,2")
    assert sweep.status == 1 and "diverged" in sweep.text
    assert [bool(metrics) for metrics in read_scores(sweep.directory).values()] == [True, True, False, False]


@pytest.fixture
def fork_command(seedbed, monkeypatch):
    """Start commands in forked processes, in the directory of the `seedbed` fixture."""
    if sys.platform != "linux":
        pytest.skip("needs fork, process groups and a file size limit")
    import_module("seedbed.sweep.runner")
    monkeypatch.setenv(
        "PYTHONPATH", os.pathsep.join([str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")])
    )
    commands = []

    def start_command(overrides, **options):
        commands.append(ForkedCommand(overrides, **options))
        return commands[-1]

    yield start_command
    for command in commands:
        command.kill()


def wait_for_checkpoint(sweep_directory, start_time_ns, process):
    deadline = time.monotonic() + 120
    while not any(path.stat().st_mtime_ns > start_time_ns for path in sweep_directory.glob(".cohorts/[!.]*.ckpt")):
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.02)


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def limit_file_size():
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))


def test_sweep_resumes_after_full_disk_sigint_and_sigkill(fork_command, train, tmp_path):
    overrides = f"{write_arrays(tmp_path)} model=mlp,gru seed=1,2 callbacks=model_checkpoint trainer.max_epochs=30 hydra.launcher.workers=2"
    sweep_directory = tmp_path / "sweep"
    command = f"-m baselines=false {overrides} hydra.sweep.dir={sweep_directory}"

    process = fork_command(command, preexec_fn=limit_file_size)
    output = process.read_output()
    assert process.returncode == 1 and "File too large" in output and "Traceback" not in output

    for signal_number in (signal.SIGINT, signal.SIGKILL):
        start_time_ns, process = time.time_ns(), fork_command(command)
        wait_for_checkpoint(sweep_directory, start_time_ns, process)
        workers = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, signal_number) if signal_number == signal.SIGINT else process.kill()
        deadline = time.monotonic() + 20
        while not all(map(has_exited, workers)) and time.monotonic() < deadline:
            time.sleep(0.02)
        assert workers and all(map(has_exited, workers))
        output = process.read_output()
        if signal_number == signal.SIGINT:
            assert process.returncode == 130
            assert f"hydra.sweep.dir={sweep_directory}" in output and "Traceback" not in output
    assert len(read_scores(sweep_directory)) < 4
    assert train(f"-m {overrides}", sweep_directory).status == 0
    actual = read_scores(sweep_directory)
    assert actual == read_scores(train(f"-m {overrides}").directory) and len(actual) == 4


def test_concurrent_commands_on_one_directory_are_serialized(fork_command, tmp_path):
    command = f"-m {synthetic_data.write_images(tmp_path)} model=mlp trainer.max_epochs=2 hydra.launcher.workers=1 hydra.sweep.dir=sweep"
    processes = [fork_command(f"{command} seed={seeds}") for seeds in ("1,2", "2,3")]
    outputs = [process.read_output() for process in processes]
    assert [process.returncode for process in processes] == [0, 0], outputs
    assert "warning" not in "".join(outputs).lower()
    assert sum("1 of 2 runs are already finished" in output for output in outputs) == 1
    assert len(read_scores(tmp_path / "sweep")) == 3


@pytest.mark.parametrize(
    "extra, launcher",
    [("ray", "ray hydra.launcher.address=local"), ("submitit", "slurm hydra.launcher.cluster=local")],
)
def test_cluster_launchers_give_the_same_results(fork_command, train, tmp_path, extra, launcher):
    if not find_spec(extra):
        pytest.skip(f"needs the {extra} extra")
    overrides = (
        f"{write_arrays(tmp_path)} model=mlp model._target_=external_code.Gated seed=1,2 hydra.launcher.workers=1"
    )
    process = fork_command(
        f"-m baselines=false trainer.max_epochs=2 {overrides} hydra/launcher={launcher} hydra.sweep.dir=cluster"
    )
    output = process.read_output()
    assert process.returncode == 0, output
    assert read_scores(tmp_path / "cluster") == read_scores(train(f"-m {overrides}").directory) != {}


def test_search_averages_seeds_resumes_and_tests_only_the_best_trial(train, tmp_path):
    optuna = pytest.importorskip("optuna")
    overrides = f"-m {write_arrays(tmp_path)} hparams_search=optimizer model=mlp model.activation=relu,tanh,wrong seed=1,2 hydra.sweeper.final_seeds=3"
    first = train(f"{overrides} hydra.sweeper.trials=4")
    search = train(f"{overrides} hydra.sweeper.trials=6", first.directory)
    assert search.status == 0 and "Trial 5" in search.text and "Trial 3" not in search.text

    study = optuna.load_study(study_name=None, storage=f"sqlite:///{search.directory}/search.db")
    failed = [trial.params["model.activation"] == "wrong" for trial in study.trials]
    assert [trial.value is None for trial in study.trials] == failed and any(failed) and len(failed) == 6
    trials = [json.loads(path.read_text()) for path in search.directory.glob(".trials/*/*/result.json")]
    assert all(set(result["metrics"]) == {"val"} and not result["baselines"] for result in trials)
    best_rate = float(f"{study.best_params['optimizer.lr']:.3g}")
    best = [result["metrics"]["val"]["rmse"] for result in trials if result["settings"]["optimizer.lr"] == best_rate]
    assert len(best) == 2 and study.best_value == pytest.approx(sum(best) / 2)
    final_results = [json.loads((directory / "result.json").read_text()) for directory in search.runs.values()]
    assert [result["seed"] for result in final_results if result["settings"]["optimizer.lr"] == best_rate] == [3, 4, 5]
