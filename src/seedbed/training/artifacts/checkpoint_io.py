"""Writing and reading checkpoint files with an HMAC signature, which identifies those that this user wrote.

The signing key is stored in the user's configuration directory.
"""

import hmac
import io
import pickle
import secrets
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from lightning.pytorch.plugins import TorchCheckpointIO
from platformdirs import user_config_path

from seedbed.errors import UserError
from seedbed.utils.storage import write_atomically

# The fallback if no key can be stored, so that a process still trusts the checkpoints that it wrote.
PROCESS_SIGNING_KEY = secrets.token_bytes(32)


class UntrustedCheckpointError(UserError):
    """Loading the checkpoint would unpickle arbitrary objects."""


def get_signing_key() -> bytes:
    """Return this user's signing key, creating it on first use."""
    path = user_config_path("seedbed") / "signing.key"
    with suppress(OSError):
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            with FileLock(path.with_suffix(".lock")):
                if not path.exists():
                    with write_atomically(path) as temporary_path:
                        temporary_path.touch(mode=0o600)
                        temporary_path.write_bytes(secrets.token_bytes(32))
        return path.read_bytes() or PROCESS_SIGNING_KEY
    return PROCESS_SIGNING_KEY


def compute_signature(archive: zipfile.ZipFile) -> bytes:
    """Return the HMAC of the file names and pickles in the checkpoint `archive`. Tensor storages are not signed."""
    signer = hmac.new(get_signing_key(), digestmod="sha256")
    for member in archive.infolist():
        signer.update(member.filename.encode())
        if member.filename.lower().endswith(".pkl"):
            signer.update(archive.read(member))
    return signer.hexdigest().encode()


def save_signed_checkpoint(content: dict[str, Any], path: Path) -> None:
    """Write `content` to `path` atomically, with its signature as the zip comment."""
    buffer = io.BytesIO()  # serialize in memory, so that a full disk raises an OSError
    torch.save(content, buffer)
    with zipfile.ZipFile(buffer, "a") as archive:
        archive.comment = compute_signature(archive)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(buffer.getbuffer())


def load_and_verify_checkpoint(path: Path, trust_code: bool = False) -> tuple[dict[str, Any], bool]:
    """Return the content of `path`, and whether it has this user's signature.

    Without that signature or `trust_code`, only tensors and plain containers are unpickled.
    """
    if not path.is_file():
        raise UserError(f"{path} does not exist. Check the path of the checkpoint.")
    try:
        buffer = io.BytesIO(path.read_bytes())
        with zipfile.ZipFile(buffer) as archive:
            if archive.testzip():  # torch.load does not verify the CRCs
                raise zipfile.BadZipFile
            is_signed = hmac.compare_digest(archive.comment, compute_signature(archive))
        buffer.seek(0)
        content = torch.load(buffer, map_location="cpu", weights_only=not (is_signed or trust_code))
    except pickle.UnpicklingError as error:
        raise UntrustedCheckpointError(
            f"{path} holds more than tensors and plain containers, so it is not loaded."
        ) from error
    except (zipfile.BadZipFile, RuntimeError, EOFError, ValueError, NotImplementedError) as error:
        raise UserError(f"{path} is damaged, or is not a checkpoint. Copy it again, or train again.") from error
    if not isinstance(content, dict):
        raise UserError(f"{path} is not a seedbed checkpoint. Use a run's model.ckpt.")
    return content, is_signed


def load_checkpoint_content(path: Path) -> dict[str, Any]:
    """Return the content of the checkpoint `path`, loaded by `load_and_verify_checkpoint`."""
    return load_and_verify_checkpoint(path)[0]


class SignedCheckpointIO(TorchCheckpointIO):
    """A Lightning plugin that signs checkpoints when saving, and verifies them when loading."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        try:
            save_signed_checkpoint(checkpoint, Path(path))
        except (AttributeError, pickle.PicklingError):  # like Lightning, drop hyperparameters that cannot be pickled
            content = {key: value for key, value in checkpoint.items() if key != "hyper_parameters"}
            save_signed_checkpoint(content, Path(path))

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return load_checkpoint_content(Path(path))
