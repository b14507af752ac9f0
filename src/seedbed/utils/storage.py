"""Atomic file writes, and a cache directory that concurrent processes share."""

import os
import secrets
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import TypeVar

from filelock import FileLock

from seedbed.utils.console import print_once

T = TypeVar("T")
TEMPORARY_CACHE_VARIABLE = "SEEDBED_TEMPORARY_CACHE"  # passes the directory to a sweep's worker processes
TEMPORARY_PREFIX = "seedbed-cache-"
SHARED_MEMORY_DIRECTORY = Path("/dev/shm")


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def get_cache_directory() -> Path:
    """Return $SEEDBED_CACHE or ~/.cache/seedbed. It is separate from the data directory, which may be read-only."""
    try:
        return Path(os.environ.get("SEEDBED_CACHE") or Path.home() / ".cache" / "seedbed")
    except RuntimeError:  # no home directory, which is handled like an unwritable one
        return Path(os.devnull, "seedbed")


@contextmanager
def share_temporary_cache() -> Iterator[None]:
    """Let this process and its children share entries that the cache cannot store, until the block ends."""
    directory = Path(tempfile.gettempdir(), TEMPORARY_PREFIX + secrets.token_hex(8))  # created on first use
    os.environ[TEMPORARY_CACHE_VARIABLE] = str(directory)
    try:
        yield
    finally:
        os.environ.pop(TEMPORARY_CACHE_VARIABLE, None)
        shutil.rmtree(directory, ignore_errors=True)


def list_cache_directories() -> list[Path]:
    """Return the cache directory, followed by the one of `share_temporary_cache` if that is active."""
    temporary_cache = os.environ.get(TEMPORARY_CACHE_VARIABLE)
    return [get_cache_directory(), Path(temporary_cache)] if temporary_cache else [get_cache_directory()]


@contextmanager
def lock_entry(path: Path) -> Iterator[Path]:
    """Yield `path` while holding its lock. Raises OSError if its directory is not writable."""
    path.parent.mkdir(0o700 if path.parent.name.startswith(TEMPORARY_PREFIX) else 0o777, parents=True, exist_ok=True)
    with FileLock(path.with_name(f"{path.name}.lock")):
        yield path


@contextmanager
def lock_cache_entry(name: str) -> Iterator[Path]:
    """Yield the path of the cache file `name`, locked so that only one process computes it.

    If the cache is not writable, the path is a temporary one.
    """
    with ExitStack() as stack:
        for directory in list_cache_directories():
            with suppress(OSError):
                path = stack.enter_context(lock_entry(directory / name))
                break
        else:
            path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX)), name)
        yield path


def load_cached(name: str, write: Callable[[Path], object], read: Callable[[Path], T]) -> T:
    """Return `read(path)` for the cache file `name`, after `write(path)` if it is missing or corrupt.

    If the cache is read-only or full, the file is written to a temporary directory and deleted afterwards.
    """
    paths = [directory / name for directory in list_cache_directories()]
    for path in paths:
        with suppress(OSError):  # without the lock, which a read-only cache cannot provide
            if is_valid_entry(path):
                return read(path)
    errors: list[OSError] = []
    with ExitStack() as stack:
        for path in chain(paths, generate_temporary_paths(name, stack)):
            try:
                with lock_entry(path):
                    if not is_valid_entry(path):
                        write_entry(path, write)
                    value = read(path)
            except OSError as error:
                errors.append(error)
                continue
            if errors:
                print_once(
                    f"The cache {get_cache_directory()} is not writable ({errors[0].strerror or 'write failed'}), "
                    "so later commands compute its entries again. Set SEEDBED_CACHE to a writable directory."
                )
            return value
    raise errors[-1]


def generate_temporary_paths(name: str, stack: ExitStack) -> Iterator[Path]:
    """Yield paths for the file `name` that `stack` deletes: on disk, then in memory, as that disk may be full too."""
    for parent in (None, SHARED_MEMORY_DIRECTORY):
        try:
            directory = tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=parent, ignore_cleanup_errors=True)
        except OSError:
            continue
        yield Path(stack.enter_context(directory), name)


def is_valid_entry(path: Path) -> bool:
    """Return whether the file at `path` matches its checksum. A changed byte may raise no error when read."""
    try:
        return path.with_name(f"{path.name}.crc").read_bytes() == compute_crc(path)
    except OSError:
        return False


def write_entry(path: Path, write: Callable[[Path], object]) -> None:
    """Create the file at `path` with `write`, and then its checksum file."""
    with write_atomically(path) as temporary_path:
        write(temporary_path)
    path.with_name(f"{path.name}.crc").write_bytes(compute_crc(path))


def compute_crc(path: Path) -> bytes:
    """Return the CRC-32 of the file at `path`, as ASCII digits."""
    crc = 0
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            crc = zlib.crc32(chunk, crc)
    return str(crc).encode()
