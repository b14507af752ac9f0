import shutil

import pytest
from synthetic_runs import make_run

from seedbed.errors import UserError
from seedbed.results.runs import find_runs


def test_each_status_is_recognised_at_any_depth(tmp_path):
    statuses = ["finished", "diverged", "failed", "unfinished"]
    for seed, status in enumerate(statuses):
        make_run(tmp_path.joinpath(*["deeper"] * seed), seed=seed, status=status)
    make_run(tmp_path / ".hidden", seed=9)

    runs = sorted(find_runs([tmp_path]), key=lambda run: run.record["seed"])

    assert [run.status for run in runs] == statuses
    assert [run.failure_reason for run in runs] == ["", "", "Out of memory", ""]


def test_duplicate_job_counts_once_and_the_finished_copy_is_used(tmp_path):
    make_run(tmp_path / "a", status="failed")
    directory = make_run(tmp_path / "b")
    shutil.copytree(directory, tmp_path / "c")

    assert [run.directory for run in find_runs([tmp_path, directory])] == [directory]


@pytest.mark.parametrize("name", ["result.json", "outputs.npz"])
def test_a_damaged_run_counts_as_failed_and_names_its_file(tmp_path, name):
    make_run(tmp_path, seed=1)
    (make_run(tmp_path, seed=2) / name).write_text('{"format": ')

    good, bad = sorted(find_runs([tmp_path]), key=lambda run: run.record["seed"])

    assert (good.status, bad.status) == ("finished", "failed")
    assert str(bad.directory / name) in bad.failure_reason


def test_missing_and_empty_directories_raise_an_error(tmp_path):
    with pytest.raises(UserError, match="typo is not a directory"):
        find_runs([tmp_path / "typo"])
    with pytest.raises(UserError, match="holds no runs"):
        find_runs([tmp_path])
