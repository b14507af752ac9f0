"""Directory layouts: one directory per class, optionally inside train/, val/ and test/, or one file per split."""

import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path, PurePosixPath

from seedbed.data.readers.cells import get_natural_sort_key
from seedbed.errors import UserError
from seedbed.utils import limits

SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


def get_file_split(name: str) -> str:
    """Return the split that the file `name` mentions, as in GunPoint_TRAIN.ts, or "" for none or several."""
    words = re.findall("[a-z]+", name.lower().replace("t10k", "test"))
    splits = {SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES}
    return splits.pop() if len(splits) == 1 else ""


def is_hidden(name: str) -> bool:
    """Return whether `name` is that of a hidden file or directory."""
    return name.startswith(".") or name == "__MACOSX"


def list_files(directory: Path, suffixes: Collection[str]) -> dict[str, Path]:
    """Return the non-hidden files with one of `suffixes` at any depth of `directory`, by relative name."""
    files = {}
    for parent, subdirectories, names in os.walk(directory, followlinks=True):
        subdirectories[:] = [name for name in subdirectories if not is_hidden(name)]
        for path in (Path(parent, name) for name in names if not is_hidden(name)):
            if path.suffix.lower() in suffixes:
                files[path.relative_to(directory).as_posix()] = path
        if len(files) > limits.MAX_FILES:
            raise UserError(f"{directory} holds over {limits.MAX_FILES:,} files, the limit. Use a sample.")
    return {name: files[relative] for name, relative in strip_common_root(files).items()}


def strip_common_root(paths: Iterable[str]) -> dict[str, str]:
    """Map names to `paths`, in natural order. A name omits any directory that contains all paths."""
    paths = sorted(paths, key=get_natural_sort_key)
    prefix_length = 0
    while any(path.count("/", prefix_length) > 1 for path in paths):  # a class directory is never stripped
        root, *other_roots = {path[prefix_length:].partition("/")[0] for path in paths}
        if other_roots or root.lower() in SPLIT_NAMES:
            break
        prefix_length += len(root) + 1
    return {path[prefix_length:]: path for path in paths}


def parse_class_directories(names: Collection[str]) -> dict[str, tuple[str, str]]:
    """Return (split, class) for each of the relative file `names` that is in a class directory."""
    parents = {name: PurePosixPath(name).parts[:-1] for name in names}
    # A train/ without subdirectories is a class, perhaps beside car/ and bus/.
    has_splits = any(len(path) > 1 and SPLIT_NAMES.get(path[0].lower()) == "train" for path in parents.values())
    assignments = {}
    for name, path in parents.items():
        if not has_splits and path:
            assignments[name] = ("", path[0])
        elif has_splits and len(path) > 1 and path[0].lower() in SPLIT_NAMES:
            assignments[name] = (SPLIT_NAMES[path[0].lower()], path[1])
    return assignments


def require_class_directories(names: Collection[str], source: Path) -> tuple[dict[str, tuple[str, str]], list[str]]:
    """Return `parse_class_directories(names)` and a note on the other files. Raise if `source` has no classes."""
    assignments = parse_class_directories(names)
    if not assignments:
        raise UserError(
            f"Found no examples in class directories under {source}. Make one directory per class, "
            "optionally inside train/, val/ and test/."
        )
    return assignments, describe_skipped(
        [name for name in names if name not in assignments], "outside the class directories"
    )


def describe_skipped(names: list[str], reason: str) -> list[str]:
    """Return a note with the count, the `reason` and the first five of `names`, or no note if there are none."""
    suffix = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
    return [f"left out {len(names):,} {reason}: {', '.join(names[:5])}{suffix}"] if names else []
