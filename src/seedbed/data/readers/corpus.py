"""Texts and their labels, from tables, from class directories or from a tar archive of those."""

import hashlib
import tarfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd
import pyarrow as pa

from seedbed.data.readers.files import (
    detect_encoding,
    estimate_uncompressed_size,
    get_uncompressed_suffix,
    read_bytes,
    require_file,
    translate_read_errors,
)
from seedbed.data.readers.layout import (
    describe_skipped,
    get_file_split,
    is_hidden,
    list_files,
    parse_class_directories,
    require_class_directories,
    strip_common_root,
)
from seedbed.data.readers.tables import TABLE_SUFFIXES, Table, read_table
from seedbed.errors import UserError
from seedbed.utils.limits import require_memory
from seedbed.utils.storage import load_cached

SUFFIXES = {".txt", ".text", ".md", ".eml", ".html", ""}
_CACHE_FORMAT = 1  # increment when _read_tar changes


@dataclass
class Corpus:
    """The texts of a table, a directory or an archive."""

    texts: list[str]
    labels: list[str] | None
    names: list[str]
    splits: np.ndarray  # the predefined split: "train", "val", "test" or ""
    notes: list[str]


def read_corpus(path: Path | pd.DataFrame, text: str | None, label: str | None, encoding: str | None = None) -> Corpus:
    """Read the labelled texts of `path`, skipping empty ones. `text` and `label` name a table's columns."""
    rows: list[tuple[str, str, str, str]] = []  # text, label, name and split
    notes: list[str] = []

    def add_table(source: Path | pd.DataFrame, split: str, prefix: str | None) -> None:
        table = read_table(source, expected=[text or "text", label or "label"], encoding=encoding)
        notes.extend(table.notes)
        if split == "test" and not table.has_column(label or "label"):  # as in competition data
            notes.append(f"left out {table.name}, which has no column '{label or 'label'}'")
            return
        texts = table.get_texts(text or "text")
        labels = pd.Series(table.parse_labels(label or "label")).astype("str").fillna("")
        rows.extend(zip(texts, labels, _get_row_names(table, prefix), [split] * len(table), strict=True))

    if isinstance(path, pd.DataFrame):
        add_table(path, "", None)
    elif tables := _find_tables(require_file(Path(path))):
        for file, split in tables.items():
            add_table(file, split, file.name if split else None)
    else:
        documents = _read_documents(path, encoding)
        assignments, notes = require_class_directories(documents, path)
        rows = [(documents[name], label, name, split) for name, (split, label) in assignments.items()]
    notes += describe_skipped([row[2] for row in rows if not (row[0] and row[1])], "with an empty text or label")
    rows = [row for row in rows if row[0] and row[1]]
    if not rows:
        source_name = "the table" if isinstance(path, pd.DataFrame) else path
        raise UserError(f"No example in {source_name} has both a text and a label. Check data.text and data.label.")
    texts, labels, names, splits = map(list, zip(*rows, strict=True))
    return Corpus(texts, labels, names, np.array(splits), notes)


def read_unlabelled_texts(
    source: Sequence[Path] | pd.DataFrame, text: str | None, encoding: str | None = None
) -> Corpus:
    """Read one text, even an empty one, from each row or file of `source`. `text` names a table's column."""
    texts, names, notes = [], [], []

    def add_table(table_source: Path | pd.DataFrame, prefix: str | None) -> None:
        table = read_table(table_source, expected=[text or "text"], encoding=encoding)
        texts.extend(table.get_texts(text or "text"))
        names.extend(_get_row_names(table, prefix))
        notes.extend(table.notes)

    if isinstance(source, pd.DataFrame):
        add_table(source, None)
        source = []
    for path in (require_file(Path(path)) for path in source):
        has_multiple_paths = len(source) > 1
        if path.is_file() and get_uncompressed_suffix(path) not in (*TABLE_SUFFIXES, ".tar", ".tgz"):
            texts.append(_decode_document(read_bytes(path), path.name, encoding))
            names.append(path.as_posix())
        elif tables := _find_tables(path):
            for file, split in tables.items():
                prefix = file.name if split else None
                add_table(file, file.as_posix() if has_multiple_paths else prefix)
        else:
            documents = _read_documents(path, encoding)
            if not documents:
                raise UserError(f"Found no text files in {path}. Check the path.")
            texts += documents.values()
            names += [f"{path.as_posix()}/{name}" if has_multiple_paths else name for name in documents]
    return Corpus(texts, None, names, np.full(len(texts), ""), notes)


def _find_tables(path: Path) -> dict[Path, str]:
    """Return the tables at `path` with their splits. The result is empty for class directories and archives."""
    if path.is_file():
        return {} if get_uncompressed_suffix(path) in (".tar", ".tgz") else {path: ""}
    names = [file.name for file in path.iterdir() if get_uncompressed_suffix(file) in TABLE_SUFFIXES]
    names.sort(key=lambda name: (-len(name.partition(".")[0]), name))  # test.csv takes precedence over test_labels.csv
    files = {get_file_split(name): path / name for name in names if not is_hidden(name)}
    return {files[split]: split for split in ("train", "val", "test") if split in files and "train" in files}


def _get_row_names(table: Table, prefix: str | None) -> list[str]:
    """Name the examples by data row and not by line, so that the names do not depend on the file format."""
    return [f"{prefix}/row {row}" if prefix else f"row {row}" for row in range(1, len(table) + 1)]


def _read_documents(path: Path, encoding: str | None) -> dict[str, str]:
    """Return the texts in the directory or tar archive `path`, by name."""
    if path.is_dir():
        files = {name: file for name, file in list_files(path, SUFFIXES).items() if _is_document(name)}
        _require_text_memory(sum(file.stat().st_size for file in files.values()), path)
        return {name: _decode_document(read_bytes(file), name, encoding) for name, file in files.items()}
    _require_text_memory(estimate_uncompressed_size(path), path)
    with path.open("rb") as file:
        content_hash = hashlib.file_digest(file, "sha256").hexdigest()

    def write_entry(entry: Path) -> None:
        documents = _read_tar(path, encoding)
        table = pa.table([list(documents), list(documents.values())], names=["name", "text"])
        with pa.ipc.new_file(entry, table.schema) as writer:
            writer.write(table)

    def read_entry(entry: Path) -> pa.Table:
        return pa.ipc.open_file(entry.read_bytes()).read_all()

    table = load_cached(f"texts{_CACHE_FORMAT}-{content_hash[:32]}-{encoding}.arrow", write_entry, read_entry)
    return dict(zip(table["name"].to_pylist(), table["text"].to_pylist(), strict=True))


def _read_tar(path: Path, encoding: str | None) -> dict[str, str]:
    """Read the members of `path` in memory. Nothing is extracted, so member paths cannot overwrite files."""
    texts = {}
    with translate_read_errors(path, "a tar archive", tarfile.TarError), tarfile.open(path) as archive:
        for member in archive:
            name = PurePosixPath(member.name).as_posix().lstrip("/")
            if member.isfile() and _is_document(name) and (file := archive.extractfile(member)):
                texts[name] = _decode_document(file.read(), name, encoding)
    members = strip_common_root(texts)
    return {name: texts[members[name]] for name in parse_class_directories(members) or members}  # skips READMEs


def _is_document(name: str) -> bool:
    path = PurePosixPath(name)
    is_skipped = any(is_hidden(part) or part == "unsup" for part in path.parts)  # IMDB's unlabelled reviews
    return path.suffix.lower() in SUFFIXES and not is_skipped


def _decode_document(raw: bytes, name: str, encoding: str | None) -> str:
    text = raw.decode(detect_encoding(raw, name, encoding))
    return text.replace("\r\n", "\n").replace("\r", "\n").strip()


def _require_text_memory(size: int, path: Path) -> None:
    require_memory(4 * size, f"Reading {path}", "Use a sample of the texts.")
