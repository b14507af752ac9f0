"""The inputs of a job besides its config: a key for each, such as `file:data/train.csv`, and its version.

A stored run is reused only while `compute_version` returns the recorded version for every one of its keys.
"""

import glob
import hashlib
import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from importlib import metadata
from pathlib import Path

from seedbed.results import audit
from seedbed.results.source_hash import summarize_source
from seedbed.utils.hashing import compute_hash, stat_files
from seedbed.utils.storage import TEMPORARY_PREFIX

Inputs = dict[str, str]

ABSENT = "absent"
IGNORED_NAMES = re.compile(rf"[/\\]((\.git|\.cohorts|__pycache__)[/\\]|{TEMPORARY_PREFIX})")
MAX_HASHED_FILE_BYTES = 64 << 20  # a larger file is identified by its size and modification time
# Beyond this many files with one suffix in DIR/*, DIR/*/* or DIR/*/*/*, that pattern is recorded instead.
MAX_FILE_COUNTS = (64, 256, 1024)

import_time_inputs: dict[str, Inputs] = defaultdict(dict)  # by source file: what it read while it was imported


def compute_version(key: str, root: Path) -> str:
    """Return the current version of the input `key`. Relative paths start from `root`."""
    kind, _, name = key.partition(":")
    path = root / name
    try:
        match kind:
            case "file":
                status = path.stat()
                return hash_file(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            case "source":
                return summarize_source(path.read_bytes()).hash
            case "listing":
                return compute_hash(
                    sorted(entry for entry in os.listdir(path) if not entry.startswith((".", "__pycache__")))
                )
            case "directory":
                return compute_hash(stat_files([path]))
            case "pattern":
                statuses = [(match, (root / match).stat()) for match in sorted(glob.glob(name, root_dir=root))]
                return compute_hash([(match, status.st_size, status.st_mtime_ns) for match, status in statuses])
            case "variable":
                return compute_hash(os.environ.get(name))
            case _:
                return metadata.version(name)
    except (OSError, metadata.PackageNotFoundError):
        return ABSENT


@lru_cache(maxsize=4096)
def hash_file(path: Path, size: int, modification_time: int, change_time: int) -> str:
    """Hash the file `path`. `size`, `modification_time` and `change_time` invalidate the cache after an edit."""
    if size > MAX_HASHED_FILE_BYTES:
        return compute_hash(size, modification_time)
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:16]


def format_path(path: str | Path, root: Path) -> str:
    """Return `path` relative to `root`, unless it is absolute and outside `root`.

    A copied project then checks its own files.
    """
    absolute = Path(os.path.abspath(path))
    if absolute.is_relative_to(root) or not os.path.isabs(path):
        return Path(os.path.relpath(absolute, root)).as_posix()
    return absolute.as_posix()


def read_journal(path: Path) -> Inputs:
    """Return the first version of each key in the file that an `InputRecorder` appended to."""
    inputs: Inputs = {}
    with suppress(FileNotFoundError):
        for line in path.read_bytes().splitlines():
            with suppress(ValueError):  # a process was killed while it wrote this line
                inputs.setdefault(*json.loads(line))
    return inputs


class InputRecorder:
    """Records the files that are read and the directories that are listed, except below `ignored_directories`.

    Each input is appended at once to the files `journal_paths`. They outlive a killed process, and collect the
    reads of forked DataLoader workers.
    """

    def __init__(self, root: Path, ignored_directories: Iterable[Path], journal_paths: Sequence[Path] = ()) -> None:
        self.root, self.journal_paths = root, journal_paths
        self.ignored_prefixes = tuple(os.path.join(os.path.abspath(path), "") for path in ignored_directories)
        self.inputs: Inputs = {}
        self.written_paths: set[str] = set()
        self.file_counts: Counter[str] = Counter()  # by pattern

    @contextmanager
    def record(self) -> Iterator[Inputs]:
        """Yield `inputs`, which grows during the block."""
        audit.listeners.append(self)
        try:
            yield self.inputs
        finally:
            audit.listeners.remove(self)

    def __call__(self, access: str, path: str, importing_file: str | None) -> None:
        absolute_path = os.path.join(os.path.abspath(path), "")
        if absolute_path.startswith(self.ignored_prefixes) or IGNORED_NAMES.search(absolute_path):
            return
        name = format_path(path, self.root)
        if access == "write":
            self.written_paths.add(name)
            return
        key = f"{'listing' if access == 'list' else 'file'}:{name}"
        patterns = list_enclosing_patterns(name)
        if name in self.written_paths or not self.inputs.keys().isdisjoint([key, *patterns]):
            return
        if not (os.path.isdir(path) if access == "list" else os.path.isfile(path)):
            return
        self.file_counts.update(patterns)
        for pattern, max_count in zip(patterns, MAX_FILE_COUNTS, strict=False):
            if self.file_counts[pattern] > max_count:
                key = pattern
        self.add({key: compute_version(key, self.root)})
        if importing_file:
            import_time_inputs[importing_file][key] = self.inputs[key]

    def add(self, inputs: Inputs) -> None:
        """Record `inputs`, whose versions are known already."""
        lines = "".join(f"{json.dumps([key, version])}\n" for key, version in inputs.items() if key not in self.inputs)
        self.inputs.update({key: version for key, version in inputs.items() if key not in self.inputs})
        for path in self.journal_paths if lines else ():
            with path.open("a") as journal:
                journal.write(lines)


def list_enclosing_patterns(name: str) -> list[str]:
    """Return the keys of the patterns that match `name`: for a/b/c.png, a/b/*.png, a/*/*.png and */*/*.png."""
    parts, suffix = name.split("/"), glob.escape(os.path.splitext(name)[1])
    depths = range(1, 1 + min(len(MAX_FILE_COUNTS), sum(part not in ("", "..") for part in parts)))
    return [f"pattern:{'/'.join([*map(glob.escape, parts[:-depth]), *'*' * depth])}{suffix}" for depth in depths]


def load_journals_before_fork() -> None:
    """Load the journal of each active recorder, so that newly forked DataLoader workers skip recorded files."""
    for recorder in audit.listeners:
        if isinstance(recorder, InputRecorder) and recorder.journal_paths:
            recorder.inputs.update(read_journal(recorder.journal_paths[0]))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=load_journals_before_fork)
