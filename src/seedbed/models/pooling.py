"""The pooling that a text encoder declares in the files of sentence-transformers, which need not be installed."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seedbed.errors import import_extra
from seedbed.utils.console import print_once

# Each mode, and its flag in older config files. Several active flags are concatenated in this order.
POOLING_FLAGS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
MODES = list(POOLING_FLAGS)


class Normalize(nn.Module):
    """Scales each embedding to unit Euclidean norm."""

    def forward(self, embeddings: Tensor) -> Tensor:
        return F.normalize(embeddings, dim=1)


class Pooling(nn.Module):
    """Concatenates the pooling `modes` of token states of size `width`, then applies `layers`."""

    signature: Tensor

    def __init__(self, width: int, modes: Sequence[str], layers: Sequence[nn.Module]) -> None:
        super().__init__()
        self.modes, self.layers = list(modes), nn.Sequential(*layers)
        linear_layers = [layer for layer in layers if isinstance(layer, nn.Linear)]
        self.width = linear_layers[-1].out_features if linear_layers else width * len(modes)
        # In the state dict, so that checkpoints and the hash of a frozen backbone identify the pooling.
        normalize_count = sum(isinstance(layer, Normalize) for layer in layers)
        self.register_buffer("signature", torch.tensor([normalize_count, *map(MODES.index, modes)]))

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        return self.layers(torch.cat([pool_tokens(states, mask, mode) for mode in self.modes], dim=1))


def pool_tokens(states: Tensor, mask: Tensor, mode: str) -> Tensor:
    """Reduce right-padded `states` (batch, tokens, width) by `mode`. `mask` (batch, tokens) is False for padding."""
    weights = mask.unsqueeze(2).to(states.dtype)
    if mode == "cls":
        return states[:, 0]
    if mode == "max":
        return states.masked_fill(~mask.unsqueeze(2), torch.finfo(states.dtype).min).amax(1) * weights.amax(1)
    if mode == "lasttoken":
        weights = weights - F.pad(weights[:, 1:], (0, 0, 0, 1))
    elif mode == "weightedmean":
        weights = weights * weights.cumsum(1)
    total_weight = weights.sum(1).clamp(min=1)
    return (states * weights).sum(1) / (total_weight.sqrt() if mode == "mean_sqrt_len_tokens" else total_weight)


def find_model_file(name: str, *parts: str) -> Path | None:
    """Return the local path of the file `parts` of the directory or hub model `name`, or None if it has none."""
    if os.path.isdir(name):
        return path if (path := Path(name, *parts)).is_file() else None
    hub, filename = import_extra("huggingface_hub", "transformers"), Path(*parts).as_posix()
    hub_utils = import_extra("huggingface_hub.utils", "transformers")
    try:
        return Path(hub.hf_hub_download(name, filename))
    except hub_utils.LocalEntryNotFoundError as error:
        # A mirror answers a plain 404 for a missing file. Offline, the cache may record that it does not exist.
        status_code = getattr(getattr(error.__cause__, "response", None), "status_code", None)
        if status_code != 404 and hub.try_to_load_from_cache(name, filename) is None:
            print_once(f"{filename} of {name} is not cached and cannot be downloaded, so it is assumed not to exist.")
    except hub_utils.EntryNotFoundError:
        pass
    return None


def read_model_json(name: str, *parts: str) -> Any:
    """Return the content of the JSON file `parts` of the model `name`, or {} if it has none."""
    path = find_model_file(name, *parts)
    return json.loads(path.read_bytes()) if path else {}


def load_declared_pooling(name: str, width: int) -> Pooling | None:
    """Return the pooling in modules.json of the model `name` with hidden size `width`, or None if it declares none."""
    modes: list[str] = []
    layers: list[nn.Module] = []
    for module in read_model_json(name, "modules.json"):
        class_name, directory = module["type"].rpartition(".")[2], module["path"]
        if class_name == "Pooling":
            modes = read_pooling_modes(name, directory)
        elif class_name == "Normalize":
            layers.append(Normalize())
        elif class_name == "Dense":
            layers += load_dense_layers(name, directory)
        elif class_name != "Transformer":
            print_once(f"{name} declares the module {module['type']}, which is not supported and is skipped.")
    return Pooling(width, modes, layers) if modes else None


def read_pooling_modes(name: str, directory: str) -> list[str]:
    """Return the modes of the Pooling module in `directory` of the model `name`."""
    config = read_model_json(name, directory, "config.json")
    if not config:
        raise ValueError(f"modules.json lists {directory}, but {directory}/config.json is missing")
    modes = config.get("pooling_mode") or [mode for mode, flag in POOLING_FLAGS.items() if config.get(flag)] or "mean"
    modes = [modes] if isinstance(modes, str) else modes
    if not set(modes) <= set(MODES):
        raise ValueError(f"it declares pooling_mode={modes}, and the supported modes are {MODES}")
    return modes


def load_dense_layers(name: str, directory: str) -> list[nn.Module]:
    """Return the linear layer and the activation of the Dense module in `directory` of the model `name`."""
    if path := find_model_file(name, directory, "model.safetensors"):
        state = import_extra("safetensors.torch", "transformers").load_file(path)
    elif path := find_model_file(name, directory, "pytorch_model.bin"):
        state = torch.load(path, map_location="cpu", weights_only=True)
    else:
        raise ValueError(f"modules.json lists {directory}, but {directory}/model.safetensors is missing")
    config = read_model_json(name, directory, "config.json")
    activation = config.get("activation_function", "torch.nn.Tanh")
    if config.get("use_residual") or not activation.startswith("torch.nn."):
        raise ValueError(f"{directory}/config.json needs use_residual=false and an activation from torch.nn: {config}")
    linear = nn.utils.skip_init(nn.Linear, config["in_features"], config["out_features"], bias="linear.bias" in state)
    linear.load_state_dict({key.removeprefix("linear."): weights for key, weights in state.items()})
    return [linear, getattr(nn, activation.rpartition(".")[2])()]
