"""Finding, decompressing and decoding files."""

import codecs
import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from charset_normalizer import from_bytes
from fsspec.implementations.local import LocalFileSystem

from seedbed.errors import UserError

GZIP_SUFFIXES = (".gz", ".tgz")
ENCODINGS = ["utf_32", "utf_16", "utf_16_le", "utf_8", "cp1252"]  # by priority; the first two need a byte order mark


def find_file(path: Path) -> Path | None:
    """Return `path` if it exists, else `path` with ".gz" added or removed if that exists, else None."""
    alternative = path.with_suffix("") if path.suffix == ".gz" else Path(f"{path}.gz")
    return next((candidate for candidate in (path, alternative) if candidate.exists()), None)


def require_file(path: Path) -> Path:
    """Return `find_file(path)`, with "~" expanded. Raise UserError if there is no such file."""
    existing_path = find_file(path.expanduser())
    if existing_path is None:
        raise UserError(f"There is no such file or directory: {path.absolute()}. Check the path.")
    return existing_path


def get_uncompressed_suffix(path: Path) -> str:
    """Return the lowercase suffix of `path` without ".gz": ".csv" for sales.CSV and for sales.csv.gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def translate_read_errors(path: Path, kind: str, *errors: type[Exception]) -> Iterator[None]:
    """Raise I/O errors and `errors` as a UserError that names `path` and its expected `kind` of content."""
    error_types: tuple[type[Exception], ...] = (OSError, EOFError, zlib.error, *errors)
    try:
        yield
    except error_types as error:
        raise UserError(
            f"Cannot read {path} as {kind}: {str(error).strip().rstrip('.')}. "
            "If it is corrupt or truncated, save or download it again."
        ) from error


def read_bytes(path: Path) -> bytes:
    """Return the content of `path`, decompressed if its suffix is that of a compression format."""
    with (
        translate_read_errors(path, _describe_format(path)),
        LocalFileSystem().open(str(path), compression="infer") as file,
    ):
        return file.read()


def estimate_uncompressed_size(path: Path) -> int:
    """Return the size of `path` in bytes. That of a gzip file is extrapolated from its first 64 KiB."""
    with translate_read_errors(path, _describe_format(path)), path.open("rb") as file:
        size, head = path.stat().st_size, file.read(2**16)
        if not size or path.suffix.lower() not in GZIP_SUFFIXES:
            return size
        decompressor = zlib.decompressobj(wbits=31)
        return size * len(decompressor.decompress(head)) // (len(head) - len(decompressor.unused_data))


def _describe_format(path: Path) -> str:
    return "gzip, which its suffix declares" if path.suffix.lower() in GZIP_SUFFIXES else "a file"


def detect_encoding(raw: bytes, name: str, encoding: str | None) -> str:
    """Return `encoding`, or by default the first of ENCODINGS that decodes `raw`, the content of the file `name`."""
    try:
        if encoding:
            raw.decode(encoding)
        else:
            matches = from_bytes(
                raw,
                cp_isolation=ENCODINGS,
                cp_exclusion=[] if b"\0" in raw[:8] else ["utf_16_le"],  # it decodes almost any even-sized file
                threshold=math.inf,
                preemptive_behaviour=False,
                steps=1,
                chunk_size=32,
            )
            # Not matches.best(), whose language statistics take some valid UTF-8 for cp1252.
            encoding = sorted((match.encoding for match in matches), key=ENCODINGS.index)[0]
    except (UnicodeError, LookupError) as error:  # LookupError: an unknown encoding, or no match
        raise UserError(
            f"{name} is not {encoding or 'UTF-8, UTF-16 or Windows-1252'} text. Save it as UTF-8, "
            "or set its encoding, as in data.encoding=cp1251."
        ) from error
    return "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
