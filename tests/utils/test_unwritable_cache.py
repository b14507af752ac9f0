"""A cache that cannot be written costs time, and never fails a run. Errors are mocked, since root ignores permissions."""

import errno
import tempfile
from pathlib import Path

import pytest
import synthetic_data

from seedbed.utils import storage


@pytest.fixture
def temporary_directory(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    monkeypatch.setenv("SEEDBED_CACHE", str(tmp_path / "cache"))
    return tmp_path / "tmp"


def fill_disk(monkeypatch, *directories):
    """Files below `directories` can be created, but writing their content fails."""
    open_path = Path.open

    def open_unless_full(path, mode="r", *arguments, **keywords):
        file = open_path(path, mode, *arguments, **keywords)
        if "w" in mode and any(path.is_relative_to(directory) for directory in directories):
            file.close()
            raise OSError(errno.ENOSPC, "No space left on device")
        return file

    monkeypatch.setattr(Path, "open", open_unless_full)


def get_entry(content="computed"):
    return storage.load_cached("entry", lambda path: path.write_text(content), Path.read_text)


def raise_missing_home():
    raise RuntimeError("Could not determine home directory.")


@pytest.mark.parametrize("cause", ["not_a_directory", "full", "temporary_directory_full", "no_home"])
def test_entry_is_computed_without_storing(tmp_path, temporary_directory, monkeypatch, cause):
    if cause == "not_a_directory":
        (tmp_path / "cache").touch()
    elif cause == "no_home":
        monkeypatch.delenv("SEEDBED_CACHE")
        monkeypatch.setattr(Path, "home", raise_missing_home)
    elif cause == "full":
        fill_disk(monkeypatch, tmp_path / "cache")
    else:
        fill_disk(monkeypatch, tmp_path / "cache", temporary_directory)
        monkeypatch.setattr(storage, "SHARED_MEMORY_DIRECTORY", tmp_path, raising=False)
    assert [get_entry("first"), get_entry("second")] == ["first", "second"]
    with storage.lock_cache_entry("lock") as path:
        assert path.parent.is_dir()
    assert not list(temporary_directory.iterdir()) and not list(tmp_path.rglob("*entry"))


def test_read_only_cache_still_serves_entries(temporary_directory, monkeypatch):
    def raise_read_only_error(path):
        raise OSError(errno.EROFS, "Read-only file system")

    get_entry("stored")
    monkeypatch.setattr(storage, "FileLock", raise_read_only_error)
    assert get_entry() == "stored"


def test_sweep_shares_temporary_entries_until_it_ends(tmp_path, temporary_directory, capsys):
    (tmp_path / "cache").touch()
    with storage.share_temporary_cache():
        assert [get_entry("first"), get_entry("second")] == ["first", "first"]
    assert not list(temporary_directory.iterdir()) and "Set SEEDBED_CACHE" in capsys.readouterr().out


def test_error_in_computation_is_raised(tmp_path, temporary_directory):
    with pytest.raises(FileNotFoundError, match="absent.png"):
        storage.load_cached("entry", lambda path: (tmp_path / "absent.png").read_bytes(), Path.read_text)


def test_run_with_baselines_finishes_with_full_cache(train, tmp_path, temporary_directory, monkeypatch):
    fill_disk(monkeypatch, tmp_path / "cache")
    run = train(
        f"{synthetic_data.write_arrays(tmp_path, shape=(2,), count=40)} model=linear baselines=true logger=none"
    )
    assert run.status == 0 and (run.directory / "baselines.npz").exists(), run.text
    assert "No space left on device" in run.text
