"""Write a report's files without replacing any that seedbed did not write or that were modified since.

Each file ends with a checksum of its content.
"""

import json
import re
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from hashlib import sha256
from itertools import count
from pathlib import Path
from typing import Any

from seedbed.errors import UserError
from seedbed.report.formatting import format_list
from seedbed.utils.storage import write_atomically

FIGURES_DIRECTORY = "figures"  # relative to the output directory
REPORT_JSON = "report.json"
# The trailer of a file, by suffix. The default suits HTML, SVG and Markdown.
CHECKSUM_FORMATS = {".tex": "\n% seedbed checksum {}\n", ".json": ',\n "checksum": "{}"\n}}\n'}
DEFAULT_CHECKSUM_FORMAT = "\n\n<!-- seedbed checksum {} -->\n"
# Patterns that match the start of the files that releases without checksums wrote.
LEGACY_PATTERNS = {
    "report.html": r"\s*<!doctype html>.{0,300}<title>seedbed report</title>",
    "report.md": r"# Report\n.*\n\|:--\|",
    "report.tex": r"% Needs \\usepackage\{booktabs(,graphicx)?\}\.",
    REPORT_JSON: r"\{",
    ".svg": r'<svg xmlns="http://www.w3.org/2000/svg" width="[\d.]+pt"',
    ".tex": r"%[^\n]*\n% Needs \\usepackage\{tikz\}",
}
REPORT_NAMES = [name for name in LEGACY_PATTERNS if name.startswith("report.")]


def add_checksum(text: str, suffix: str) -> str:
    """Return `text`, the content of a file with `suffix`, with its checksum at the end."""
    body = re.sub(r"\r\n?", "\n", text).rstrip()
    body = body.removesuffix("\n}") if suffix == ".json" else body
    return body + CHECKSUM_FORMATS.get(suffix, DEFAULT_CHECKSUM_FORMAT).format(sha256(body.encode()).hexdigest()[:16])


def read_text(path: Path) -> str:
    """Return the text of `path` with Unix line ends, as git may have changed them, or "" if it is unreadable."""
    with suppress(OSError, UnicodeError):
        if path.is_file():
            return path.read_text(encoding="utf-8")
    return ""


def has_valid_checksum(path: Path) -> bool:
    """Return whether the file at `path` is unmodified since seedbed wrote it."""
    text = read_text(path)
    checksum_length = len(CHECKSUM_FORMATS.get(path.suffix, DEFAULT_CHECKSUM_FORMAT).format("0" * 16))
    return bool(text) and add_checksum(text[:-checksum_length], path.suffix) == text


def read_previous_report(output_directory: Path) -> dict[str, Any]:
    """Return the report.json that seedbed wrote in `output_directory`, or {}."""
    with suppress(ValueError):
        content = json.loads(read_text(output_directory / REPORT_JSON))
        if isinstance(content, dict) and {"format", "groups", "comparisons", "boards"} <= content.keys():
            return content
    return {}


def is_replaceable(name: str, output_directory: Path, previous: Mapping[str, Any]) -> bool:
    """Return whether `name` in `output_directory` is absent or unmodified, given the `previous` report.json."""
    path = output_directory / name
    if not (path.exists() or path.is_symlink()) or has_valid_checksum(path):
        return True
    if not previous or "checksum" in previous or name not in (*REPORT_NAMES, *previous.get("figures", ())):
        return False
    text = read_text(path)
    pattern = LEGACY_PATTERNS.get(name) or LEGACY_PATTERNS.get(path.suffix)
    return bool(pattern and "seedbed checksum" not in text and re.match(pattern, text, re.DOTALL))


def require_replaceable(names: Iterable[str], output_directory: Path) -> None:
    """Raise a UserError if writing the files `names` in `output_directory` would lose a user's work."""
    previous = read_previous_report(output_directory)
    conflicts = [str(output_directory / name) for name in names if not is_replaceable(name, output_directory, previous)]
    if conflicts:
        raise UserError(
            f"The report would overwrite {format_list(conflicts)}, which seedbed did not write or which was modified. "
            "Nothing was written. Rename or delete those files, or choose another directory with --out."
        )
    for directory in (output_directory, output_directory / FIGURES_DIRECTORY):
        if directory.exists() and not directory.is_dir():
            raise UserError(f"Cannot write the report in {directory}, which is a file. Choose another with --out.")


def save_files(files: Mapping[str, str], output_directory: Path, rename_on_conflict: bool) -> dict[str, Path]:
    """Write `files`, texts by name, in `output_directory`, and return the path of each.

    A user's file of the same name is an error, or with `rename_on_conflict` makes the new file take a numbered name.
    """
    if not rename_on_conflict:
        require_replaceable(files, output_directory)
    previous, paths = read_previous_report(output_directory), {}
    for name in files:
        numbered = (str(Path(name).with_suffix(f".{index}{Path(name).suffix}")) for index in count(2))
        candidate = name
        while not is_replaceable(candidate, output_directory, previous):
            candidate = next(numbered)
        paths[name] = output_directory / candidate
    # Remove the figures of the previous report that this report does not have.
    figures = {f"{FIGURES_DIRECTORY}/{Path(name).name}" for name in previous.get("figures", ())}
    obsolete = [
        output_directory / name for name in figures - files.keys() if is_replaceable(name, output_directory, previous)
    ]
    try:
        for path in [*paths.values(), *obsolete]:
            back_up_if_edited(path, output_directory / REPORT_JSON)
        for path in obsolete:
            path.unlink(missing_ok=True)
        for name, text in files.items():
            with write_atomically(paths[name]) as temporary_path:
                temporary_path.write_text(add_checksum(text, paths[name].suffix), encoding="utf-8")
    except OSError as error:
        raise UserError(
            f"Cannot write the report in {output_directory} ({error.strerror}). Choose another directory with --out."
        ) from error
    return paths


def back_up_if_edited(path: Path, report_json: Path) -> None:
    """Copy `path` to a .bak file if it has no checksum and is newer than `report_json`, which was written last."""
    if path.exists() and not has_valid_checksum(path) and path.stat().st_mtime_ns > report_json.stat().st_mtime_ns:
        backups = (path.with_name(f"{path.name}{f'.{index}' if index > 1 else ''}.bak") for index in count(1))
        shutil.copy2(path, next(backup for backup in backups if not backup.exists()))
