"""Images from class directories or idx files."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from seedbed.data.readers import idx
from seedbed.data.readers.files import require_file
from seedbed.data.readers.intensity import fit_value_range, scale_values
from seedbed.data.readers.layout import describe_skipped, get_file_split, list_files, require_class_directories
from seedbed.data.readers.pixels import (
    ImageHeader,
    ImageSource,
    StreamedPixels,
    UnreadableImageError,
    decode_image,
    decode_raw_image,
    read_header,
)
from seedbed.data.readers.signatures import compute_signatures
from seedbed.errors import UserError
from seedbed.utils.limits import require_memory

SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"}
SUFFIXES |= {".pgm", ".ppm", ".pbm", ".heic"}  # HEIC needs a plug-in; without it, such files are reported
MAX_DEFAULT_SIDE = 64
MAX_IN_MEMORY_BYTES = 2**28  # a larger set of images above the default size is streamed from disk
MAX_STREAMED_IMAGES = 1024
CHUNK_ELEMENTS = 2**22
PROBED_IMAGES, PROBE_SIDE = 64, 32
MIN_GRAY_LEVELS = 32


@dataclass
class ImageSet:
    """The readable images of a directory or an idx set."""

    pixels: np.ndarray | StreamedPixels  # of shape (images, channels, height, width)
    is_raw: bool  # whether `pixels` holds float32 in the files' units, and not bytes
    signatures: np.ndarray  # for near-duplicate detection
    sources: list[ImageSource]
    duplicate_ids: np.ndarray  # equal for identical images
    labels: list[str] | None
    names: list[str]
    splits: np.ndarray  # the predefined split: "train", "val", "test" or ""
    notes: list[str]


def read_images(
    path: Path, size: Sequence[int] | None = None, channels: int | None = None, is_raw: bool | None = None
) -> ImageSet:
    """Read one directory per class, or an idx set, at `size` (height, width).

    `is_raw` keeps the units of 16-bit and float files. By default that is done if all the files are such.
    """
    path = require_file(Path(path))
    if idx_files := idx.find_image_files(path):
        idx.require_single_set(idx_files)
        sources: list[ImageSource] = []
        notes: list[str] = []
        names, labels, splits = [], [], []
        for file in idx_files:
            pixels = idx.read_pixels(file)
            sources.extend(pixels)
            names += _get_idx_names(file, len(pixels))
            labels += idx.read_labels(file, len(pixels))
            splits += [get_file_split(file.name)] * len(pixels)
        if "train" not in splits or len(idx_files) == 1:
            splits = [""] * len(splits)
    else:
        files = list_files(path, SUFFIXES)
        assignments, notes = require_class_directories(files, path)
        names = list(assignments)
        sources = [files[name] for name in assignments]
        splits = [split for split, _ in assignments.values()]
        labels = [label for _, label in assignments.values()]
    return _load_images(sources, names, labels, splits, notes, size, channels, is_raw)


def read_unlabelled_images(
    paths: Sequence[Path], size: Sequence[int] | None, channels: int | None, is_raw: bool = False
) -> ImageSet:
    """Read the files, directories or idx files `paths` with the `size`, `channels` and `is_raw` of training."""
    sources: list[ImageSource] = []
    names = []
    for path in (require_file(Path(path)) for path in paths):
        prefix = f"{path.as_posix()}/" if len(paths) > 1 else ""  # keeps the names unique
        if idx_files := idx.find_image_files(path):
            for file in idx_files:
                pixels = idx.read_pixels(file)
                sources.extend(pixels)
                names += [prefix + name for name in _get_idx_names(file, len(pixels))]
        elif path.is_dir():
            files = list_files(path, SUFFIXES)
            if not files:
                raise UserError(f"Found no images under {path}. Check the path.")
            sources += files.values()
            names += [prefix + name for name in files]
        else:
            sources.append(path)
            names.append(path.as_posix())
    return _load_images(sources, names, None, [""] * len(names), [], size, channels, is_raw)


def _get_idx_names(file: Path, count: int) -> list[str]:
    prefix = get_file_split(file.name) or file.name.removesuffix(".gz")
    return [f"{prefix}/{i}" for i in range(count)]


def _load_images(
    sources: list[ImageSource],
    names: list[str],
    labels: list[str] | None,
    splits: list[str],
    notes: list[str],
    size: Sequence[int] | None,
    channels: int | None,
    is_raw: bool | None,
) -> ImageSet:
    headers = [read_header(source) for source in sources]
    sizes = Counter((header.height, header.width) for header in headers if header)
    height, width = _choose_size(size, sizes)
    channels = channels or max((header.channels for header in headers if header), default=1)
    is_raw, probed_range = _choose_depth(sources, names, headers, is_raw)
    dtype = np.dtype(np.float32 if is_raw else np.uint8)
    image_bytes = channels * height * width * dtype.itemsize
    is_streamed = max(height, width) > MAX_DEFAULT_SIDE and len(sources) * image_bytes > MAX_IN_MEMORY_BYTES
    resident_count = min(len(sources), MAX_STREAMED_IMAGES) if is_streamed else len(sources)
    subject = f"Holding {resident_count:,} images of {height} x {width}"
    require_memory(2 * resident_count * image_bytes, subject, "Lower data.size, or use fewer images.")

    # Streamed images are decoded here too, to find corrupt files and duplicates.
    pixels = np.empty((0 if is_streamed else len(sources), channels, height, width), dtype)
    valid_indices: list[int] = []
    hashes, unreadable_names, signatures = [], [], []
    chunk_size = max(1, CHUNK_ELEMENTS // (channels * height * width))
    for start in range(0, len(sources), chunk_size):
        chunk = []
        for index, source in enumerate(sources[start : start + chunk_size], start):
            try:
                image = (decode_raw_image if is_raw else decode_image)(source, channels, height, width)
            except UnreadableImageError:
                unreadable_names.append(names[index])
                continue
            if not is_streamed:
                pixels[len(valid_indices)] = image
            hashes.append(hash(image.tobytes()))
            valid_indices.append(index)
            chunk.append(scale_values(image, probed_range) if is_raw else image)
        if chunk:
            signatures.append(compute_signatures(np.array(chunk)))

    notes = notes + describe_skipped(unreadable_names, "that cannot be read as images")
    if not valid_indices:
        raise UserError(f"No image is left: {'; '.join(notes)}. Use PNG, JPEG or another common format.")
    if resized_count := sizes.total() - sizes[height, width]:
        notes.append(f"resized {resized_count:,} images to {height} x {width}")
    if is_streamed:
        notes.append("the images are large, so each batch is read from disk")
    sources = [sources[index] for index in valid_indices]
    return ImageSet(
        pixels=StreamedPixels(sources, (len(valid_indices), channels, height, width), is_raw)
        if is_streamed
        else pixels[: len(valid_indices)],
        is_raw=is_raw,
        signatures=np.concatenate(signatures),
        sources=sources,
        duplicate_ids=pd.factorize(np.array(hashes))[0],
        labels=None if labels is None else [labels[index] for index in valid_indices],
        names=[names[index] for index in valid_indices],
        splits=np.array(splits)[valid_indices],
        notes=notes,
    )


def _choose_depth(
    sources: list[ImageSource], names: list[str], headers: list[ImageHeader | None], is_raw: bool | None
) -> tuple[bool, list[float]]:
    """Return whether to keep the files' units, and the approximate value range of the 16-bit and float files."""
    high_depth = [index for index, header in enumerate(headers) if header and header.is_high_depth]
    low_depth = [index for index, header in enumerate(headers) if header and not header.is_high_depth]
    if is_raw and low_depth:
        raise UserError(
            f"{names[low_depth[0]]} is an 8-bit image, and the model was trained on 16-bit or float images. "
            "Give it images in the units of the training files."
        )
    probes = []
    for index in high_depth[:: len(high_depth) // PROBED_IMAGES + 1]:
        with suppress(UnreadableImageError):
            probes.append(decode_raw_image(sources[index], 1, PROBE_SIDE, PROBE_SIDE))
    if not probes:
        return bool(is_raw), [0.0, 1.0]
    low, high = fit_value_range(np.array(probes), np.arange(len(probes)))
    if is_raw or (is_raw is None and not low_depth):
        return True, [low, high]
    # Among 8-bit images, the others are converted by the full range of their type: 0 to 65535, or 0 to 1.
    gray_levels = 255 * (high - low) / (1 if high <= 1 else 65535)
    if is_raw is None and gray_levels < MIN_GRAY_LEVELS and len(high_depth) > 1:
        raise UserError(
            f"The images mix 8-bit files such as {names[low_depth[0]]} with 16-bit or float files such as "
            f"{names[high_depth[0]]}, whose values ({low:g} to {high:g}) are on another scale. Use one bit depth."
        )
    return False, [low, high]


def _choose_size(size: Sequence[int] | None, sizes: Counter[tuple[int, int]]) -> tuple[int, int]:
    if size is None:
        most_frequent = sizes.most_common(1)[0][0] if sizes else (1, 1)
        return most_frequent if max(most_frequent) <= MAX_DEFAULT_SIDE else (MAX_DEFAULT_SIDE, MAX_DEFAULT_SIDE)
    sides = [size, size] if isinstance(size, int) else list(size)
    if len(sides) != 2 or not all(isinstance(side, int) and side > 0 for side in sides):
        raise UserError(f"Invalid data.size={size}: expected a height and a width, as in 'data.size=[64,64]'.")
    return sides[0], sides[1]
