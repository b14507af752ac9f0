"""Decoding one image, from a file or an idx array, at a given size: as uint8, or in the units of its file."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from seedbed.data.readers.intensity import scale_values, to_uint8
from seedbed.data.readers.signatures import LUMA
from seedbed.errors import UserError

PILLOW_ERRORS = (OSError, SyntaxError, ValueError, Image.DecompressionBombError)

ImageSource = Path | np.ndarray  # a file, or bytes of shape (height, width, channels)


class UnreadableImageError(UserError):
    """A corrupt file. It is skipped when a directory is loaded, and is an error when a batch is streamed."""


class ImageHeader(NamedTuple):
    """What is known about an image without decoding it."""

    height: int
    width: int
    channels: int
    is_high_depth: bool  # 16-bit, 32-bit or float


def has_16_bit_color(image: Any) -> bool:
    """Return whether the unloaded `image` has 16 bits per color, of which Pillow keeps the high 8."""
    return bool(image.tile) and re.search(r"RGB[AX]?;16[BLN]", str(image.tile[0][3])) is not None


def read_header(source: ImageSource) -> ImageHeader | None:
    """Return the header of `source`, or None for a file that is not an image."""
    if isinstance(source, np.ndarray):
        return ImageHeader(source.shape[0], source.shape[1], source.shape[2], False)
    try:
        with Image.open(source) as image:
            is_high_depth = image.mode.startswith(("I", "F")) or has_16_bit_color(image)
            width, height = image.size
            if image.getexif().get(ExifTags.Base.Orientation, 1) in (5, 6, 7, 8):  # stored transposed
                width, height = height, width
            return ImageHeader(height, width, 1 if Image.getmodebase(image.mode) == "L" else 3, is_high_depth)
    except PILLOW_ERRORS:
        return None


def read_raw_values(source: Any) -> np.ndarray:
    """Return the upright (height, width, 1 or 3) float32 values of the 16-bit or float file `source`."""
    try:
        with Image.open(source) as file:
            is_color = has_16_bit_color(file)
            values = np.atleast_3d(np.asarray(ImageOps.exif_transpose(file), np.float32))[:, :, :3]
        if is_color:  # decoding with the opposite byte order yields the low bytes
            with Image.open(source) as file:
                file.tile = [tile._replace(args=swap_byte_order(tile.args)) for tile in file.tile]
                values = 256 * values + np.asarray(ImageOps.exif_transpose(file))[:, :, :3]
    except PILLOW_ERRORS as error:
        raise UnreadableImageError(
            f"{source} cannot be read as an image ({error}). Restore it, and run again."
        ) from error
    return np.where(np.isfinite(values), values, np.float32("nan"))


def swap_byte_order(decoder_arguments: Any) -> Any:
    """Return Pillow's `decoder_arguments`, a raw mode or a tuple that starts with one, for the other byte order."""
    if isinstance(decoder_arguments, tuple):
        return (swap_byte_order(decoder_arguments[0]), *decoder_arguments[1:])
    opposite = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
    return decoder_arguments[:-1] + opposite[decoder_arguments[-1]]


def open_image(source: ImageSource, side: int, channels: int, value_range: list[float] | None = None) -> Image.Image:
    """Return `source` upright, opaque, in 8 bits, and with 1 or 3 `channels`.

    `side` is the length that it will be resized to. `value_range` holds the raw values that become 0 and 255.
    """
    mode = "L" if channels == 1 else "RGB"
    if value_range is not None:
        source = to_uint8(scale_values(read_raw_values(source), value_range))
    if isinstance(source, np.ndarray):
        return Image.fromarray(source[:, :, 0] if source.shape[2] == 1 else source).convert(mode)
    try:
        with Image.open(source) as file:
            file.draft(None, (2 * side, 2 * side))  # a large JPEG decodes faster at a fraction of its size
            image = ImageOps.exif_transpose(file)
        if image.mode.startswith(("I", "F")):
            image = convert_to_8_bit(image)
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert(mode)
    except PILLOW_ERRORS as error:
        raise UnreadableImageError(
            f"{source} cannot be read as an image ({error}). Restore it, and run again."
        ) from error


def convert_to_8_bit(image: Image.Image) -> Image.Image:
    """Rescale the 16-bit or float `image` to 8 bits. Pillow would clip it at 255."""
    values = np.asarray(image) / (1 if image.mode == "F" else 65535)
    if not (values.min() >= 0 and values.max() <= 1):
        raise ValueError("the values are outside 0 to 1 (float) or 0 to 65535 (integer)")
    return Image.fromarray((values * 255).round().astype(np.uint8))


def decode_image(source: ImageSource, channels: int, height: int, width: int) -> np.ndarray:
    """Return `source` as uint8 of shape (`channels`, `height`, `width`)."""
    if isinstance(source, np.ndarray) and source.shape == (height, width, channels):
        return source.transpose(2, 0, 1)
    image = open_image(source, max(height, width), channels).resize((width, height), Image.Resampling.BILINEAR)
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)


def decode_raw_image(source: ImageSource, channels: int, height: int, width: int) -> np.ndarray:
    """Return the 16-bit or float file `source` in its own units, as float32 of shape (channels, height, width)."""
    values = read_raw_values(source)
    planes = [values @ LUMA] if channels < values.shape[2] else values.transpose(2, 0, 1)
    resized = [
        np.asarray(Image.fromarray(plane).resize((width, height), Image.Resampling.BILINEAR)) for plane in planes
    ]
    return np.broadcast_to(resized, (channels, height, width))


@dataclass
class StreamedPixels:
    """A substitute for an array of images that is too large for memory. Indexing decodes the files."""

    sources: Sequence[ImageSource]
    shape: tuple[int, ...]  # (images, channels, height, width)
    is_raw: bool = False  # float32 in the files' units, not bytes

    def __len__(self) -> int:
        return len(self.sources)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        pixels = np.empty((len(rows), *self.shape[1:]), np.float32 if self.is_raw else np.uint8)
        for index, row in enumerate(rows):
            pixels[index] = (decode_raw_image if self.is_raw else decode_image)(self.sources[row], *self.shape[1:])
        return pixels
