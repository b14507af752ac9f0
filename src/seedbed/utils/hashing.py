"""Short hashes of configs and files, which decide what may be reused."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from pathlib import Path


def compute_hash(*values: object) -> str:
    """Return 16 hex digits of the SHA-256 of `values`, each of which is bytes or JSON-serializable."""
    hasher = hashlib.sha256()
    for value in values:
        hasher.update(value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode())
    return hasher.hexdigest()[:16]


def iterate_visible_files(paths: Iterable[Path]) -> Iterator[tuple[str, Path]]:
    """Yield the relative name and the path of each non-hidden file in `paths`, which may include directories."""
    for path in map(Path, paths):
        for file in sorted(walk_files(path)) if path.is_dir() else [path]:
            if file.is_file():
                yield file.relative_to(path).as_posix(), file


def walk_files(directory: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Yield the files below `directory` that are not hidden. Symbolic links are followed, except to `ancestors`."""
    ancestors |= {directory.resolve()}
    for entry in directory.iterdir():
        if entry.name.startswith("."):
            continue
        if not entry.is_dir():
            yield entry
        elif entry.resolve() not in ancestors:
            yield from walk_files(entry, ancestors)


def hash_files(paths: Iterable[Path]) -> str:
    """Hash the contents and relative names of the files in `paths`, independently of their location."""
    hashes = []
    for name, file in iterate_visible_files(paths):
        with file.open("rb") as stream:
            hashes.append((name, hashlib.file_digest(stream, "sha256").hexdigest()))
    return compute_hash(hashes)


def stat_files(paths: Iterable[Path]) -> list[tuple[str, int, int]]:
    """Return the name, size and modification time of each file in `paths`, as a cheap test for changes."""
    stats = [(name, file.stat()) for name, file in iterate_visible_files(paths)]
    return [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats]
