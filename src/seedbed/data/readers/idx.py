"""The idx files of MNIST and its relatives."""

import math
import re
from pathlib import Path

import numpy as np

from seedbed.data.readers.files import estimate_uncompressed_size, find_file, read_bytes
from seedbed.data.readers.layout import SPLIT_NAMES, get_file_split
from seedbed.errors import UserError
from seedbed.utils.limits import require_memory

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_GENERIC_WORD = re.compile(r"t10k|images|idx\d?|ubyte|gz")


def is_idx_file(path: Path) -> bool:
    """Return whether `path` is named like an idx file."""
    return bool(re.search(r"idx\d|ubyte|\.idx", path.name.lower())) and not path.name.startswith(".")


def find_image_files(path: Path) -> list[Path]:
    """Return `path` if it is an idx file, else the idx image files in that directory, the training file first."""
    if path.is_file():
        return [path] if is_idx_file(path) else []
    idx_files = [file for file in path.iterdir() if file.is_file() and is_idx_file(file)]
    idx_files = [file for file in idx_files if file.suffix != ".gz" or file.with_suffix("") not in idx_files]
    files = [file for file in idx_files if "images" in file.name]
    expected_label_names = [_get_labels_name(file) for file in files]
    for file in idx_files:
        if "labels" in file.name and file.name.removesuffix(".gz") not in expected_label_names:
            raise UserError(f"{file} has no images. Put the images file of that set beside it.")
    return sorted(files, key=lambda file: (get_file_split(file.name) != "train", file.name))


def require_single_set(files: list[Path]) -> None:
    """Raise UserError if the idx image `files` belong to several data sets, whose class indices are unrelated."""

    def get_set_name(file: Path) -> str:
        words = re.split(r"[-_.]", file.name.lower())
        return "-".join(word for word in words if word not in SPLIT_NAMES and not _GENERIC_WORD.fullmatch(word))

    first_files = {get_set_name(file): file.name for file in reversed(files)}
    if len(first_files) > 1:
        raise UserError(
            f"{files[0].parent} holds {len(first_files)} idx data sets, whose labels would be merged: "
            f"{', '.join(sorted(first_files.values()))}. Move each set's files to a directory of its own, "
            "or set data.path to one images file."
        )


def read_pixels(path: Path) -> np.ndarray:
    """Return the images of the idx file `path` as uint8 of shape (n, height, width, channels)."""
    pixels = read_idx(path)
    if pixels.ndim == 3:
        pixels = pixels[..., None]
    if pixels.dtype != np.uint8 or pixels.ndim != 4 or pixels.shape[3] not in (1, 3) or not pixels.size:
        raise UserError(
            f"{path} does not hold images: its values are {pixels.dtype.name} of shape {pixels.shape}, "
            "not uint8 of shape (images, height, width). Check that the files were not swapped."
        )
    return pixels


def read_labels(images_path: Path, image_count: int) -> list[str]:
    """Return the `image_count` labels from the labels file that belongs to `images_path`."""
    expected_path = images_path.with_name(_get_labels_name(images_path))
    path = find_file(expected_path)
    if path is None:
        raise UserError(f"{images_path} has no labels. Put {expected_path.name} beside it.")
    labels = read_idx(path)
    if labels.shape != (image_count,):
        raise UserError(
            f"{path} has shape {labels.shape}, but {images_path.name} needs one label for each of its "
            f"{image_count:,} images. Use the two files of one set."
        )
    return labels.astype(str).tolist()


def _get_labels_name(images: Path) -> str:
    return re.sub(r"idx\d", "idx1", images.name.replace("images", "labels")).removesuffix(".gz")


def read_idx(path: Path) -> np.ndarray:
    """Return the array in the idx file `path`, after checking its size against the header."""
    require_memory(3 * estimate_uncompressed_size(path), path.name, "Use fewer images.")
    raw = read_bytes(path)
    if len(raw) < 4 or raw[:2] != b"\0\0" or raw[2] not in _DTYPES:
        raise UserError(f"{path} is not an idx file: it starts with {raw[:16]!r}. Download it again.")
    dtype, header_size = np.dtype(_DTYPES[raw[2]]), 4 + 4 * raw[3]
    shape = [int.from_bytes(raw[i : i + 4], "big") for i in range(4, header_size, 4)]
    expected_size = header_size + math.prod(shape) * dtype.itemsize
    if len(raw) != expected_size:
        raise UserError(
            f"{path} is {'truncated' if len(raw) < expected_size else 'too long'}: it has {len(raw):,} bytes, "
            f"and its header declares {expected_size:,}. Download it again."
        )
    return np.frombuffer(raw, dtype, offset=header_size).reshape(shape)
