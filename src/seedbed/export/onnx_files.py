"""Checksums that distinguish an unmodified ONNX export of seedbed from any other file."""

import re
from hashlib import sha256
from pathlib import Path

from seedbed.errors import UserError, import_extra

CHECKSUM_KEY = "seedbed_checksum"  # in the model's metadata
CHECKSUM_PLACEHOLDER = '"seedbed:' + "0" * 64 + '"'  # JSON, like all metadata values
CHECKSUM_PATTERN = re.compile(rb'"seedbed:[0-9a-f]{64}"')


def fill_checksum(content: bytes) -> bytes:
    """Return the serialized model `content` with its checksum in place of the placeholder, or of an earlier one."""
    template = CHECKSUM_PATTERN.sub(CHECKSUM_PLACEHOLDER.encode(), content)
    return CHECKSUM_PATTERN.sub(f'"seedbed:{sha256(template).hexdigest()}"'.encode(), template)


def is_unmodified_export(path: Path) -> bool:
    """Return whether `path` holds a model as seedbed exported it."""
    if not path.is_file():
        return False
    content = path.read_bytes()
    if CHECKSUM_PATTERN.search(content):
        return fill_checksum(content) == content
    # Earlier releases wrote no checksum, but described the inputs in the metadata.
    onnx = import_extra("onnx")
    try:
        model = onnx.load_model_from_string(content)
    except import_extra("google.protobuf.message", "onnx").DecodeError:
        return False
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    return (
        model.producer_name == "pytorch"
        and [output.name for output in model.graph.output] in (["predicted"], ["probabilities"])
        and all(f'"{entry.name}": "' in metadata.get("inputs", "") for entry in model.graph.input)
        and "inputs" in metadata
    )


def require_replaceable(path: Path) -> None:
    """Raise a UserError if writing to `path` would overwrite anything but an earlier export."""
    if path.exists() and not is_unmodified_export(path):
        raise UserError(
            f"--out {path} exists, and seedbed did not export it or it was changed since, so it is not overwritten. "
            "Choose another path."
        )
