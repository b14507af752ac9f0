"""Pretrained networks without their heads. Each maps an image or a text to a vector of `width` features."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor, nn

from seedbed.errors import UserError, import_extra
from seedbed.models.layers import is_traced
from seedbed.models.pooling import Pooling, load_declared_pooling, pool_tokens, read_model_json

DEFAULT_IMAGE_BACKBONE = "resnet18.a1_in1k"
DEFAULT_TEXT_BACKBONE = "sentence-transformers/all-MiniLM-L6-v2"
PADDING_ID = -1  # the token ID that pads shorter texts
EVALUATION_CHUNK_SIZE = 16  # examples per forward pass in evaluation, which bounds the memory


@contextmanager
def translate_load_errors(name: str, description: str, example: str) -> Iterator[None]:
    """Convert a failure to load the model `name` as `description` to a UserError that suggests `example`."""
    # The libraries raise many exception types for an unknown name, a failed connection or a corrupt file.
    try:
        yield
    except Exception as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
        if "trust_remote_code" in str(error):
            cause = "it requires remote code, which seedbed never runs"
        raise UserError(
            f"model.name={name} cannot be loaded as {description}: {cause}. "
            f"Check the connection, or choose a model such as {example}."
        ) from error


class ImageBackbone(nn.Module):
    """The timm model `name`. It takes pixels (batch, 3, height, width) in [0, 1], and normalizes them itself."""

    mean: Tensor
    std: Tensor

    def __init__(self, name: str) -> None:
        super().__init__()
        timm = import_extra("timm")
        name = DEFAULT_IMAGE_BACKBONE if name == "auto" else name
        source = f"local-dir:{name}" if os.path.isdir(name) else name
        if "/" in source and ":" not in source:
            source = f"hf-hub:{source}"
        with translate_load_errors(name, "a timm model for images", DEFAULT_IMAGE_BACKBONE):
            self.net = timm.create_model(source, pretrained=True, num_classes=0)
        self.name = name
        self.width: int = getattr(self.net, "head_hidden_size", None) or self.net.num_features
        self.config = timm.data.resolve_data_config(model=self.net)
        self.register_buffer("mean", torch.tensor(self.config["mean"]).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(self.config["std"]).view(-1, 1, 1), persistent=False)

    def create_preprocessor(self, shape: Sequence[int]) -> Callable[[Image], Tensor]:
        """Return the model's resize and crop function, which maps an image to a uint8 tensor of `shape`."""
        config = self.config | {"input_size": tuple(shape)}
        return import_extra("timm").data.create_transform(**config, normalize=False)

    def forward(self, x: Tensor) -> Tensor:
        if is_traced():
            return self.net((x - self.mean) / self.std)
        if len(x) > EVALUATION_CHUNK_SIZE and not self.training:
            return torch.cat([self(images) for images in x.split(EVALUATION_CHUNK_SIZE)])
        x = x.contiguous(memory_format=torch.channels_last)  # faster for convolutions
        return self.net((x - self.mean) / self.std)


class TextBackbone(nn.Module):
    """The Hugging Face encoder `name`, which maps token IDs to one embedding for each text.

    It applies the pooling, `max_seq_length` and `do_lower_case` that the model declares for sentence-transformers.
    Without them, or with `use_declared_config=False`, it averages the last layer over a text's tokens.
    """

    def __init__(self, name: str, use_declared_config: bool = True) -> None:
        super().__init__()
        os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # its thread pool is not fork-safe
        transformers = import_extra("transformers")
        transformers.logging.set_verbosity_error()  # suppress the warning about the unused head
        transformers.logging.disable_progress_bar()
        self.name = DEFAULT_TEXT_BACKBONE if name == "auto" else name
        with translate_load_errors(self.name, "a Hugging Face model for text", DEFAULT_TEXT_BACKBONE):
            net = transformers.AutoModel.from_pretrained(self.name, trust_remote_code=False)
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(self.name, trust_remote_code=False)
            if net.main_input_name != "input_ids":
                raise ValueError("its main input is not token IDs")
            self.pooling: Pooling | None = None
            if use_declared_config:
                self.pooling = load_declared_pooling(self.name, net.config.hidden_size)
            declared_config = read_model_json(self.name, "sentence_bert_config.json") if self.pooling else {}
        if net.config.is_encoder_decoder:
            net = net.get_encoder()
        if hasattr(net, "pooler"):
            net.pooler = None  # unused, so it would receive no gradient
        self.net = net.float().train()  # it loads in evaluation mode, and Lightning keeps each module's mode
        self.max_token_count: int = min(
            self.tokenizer.model_max_length, getattr(net.config, "max_position_embeddings", 512)
        )
        self.max_seq_length: int = min(
            declared_config.get("max_seq_length") or self.max_token_count, self.max_token_count
        )
        self.lowercase = bool(declared_config.get("do_lower_case"))

    @property
    def width(self) -> int:
        """The embedding size."""
        return self.pooling.width if self.pooling else self.net.config.hidden_size

    def tokenize(self, texts: Sequence[str], length: int) -> np.ndarray:
        """Return the IDs of the first `length` tokens of `texts` as (texts, length), padded with `PADDING_ID`."""
        padded_ids = np.full((len(texts), length), PADDING_ID, np.int32)
        for row, text in zip(padded_ids, texts, strict=True):
            tokens = self.tokenizer(text.lower() if self.lowercase else text, truncation=True, max_length=length)
            token_ids = tokens["input_ids"][:length]
            row[: len(token_ids)] = token_ids
        return padded_ids

    def forward(self, x: Tensor) -> Tensor:
        if not is_traced():
            if len(x) > EVALUATION_CHUNK_SIZE and not self.training:
                return torch.cat([self(texts) for texts in x.split(EVALUATION_CHUNK_SIZE)])
            max_length = int((x != PADDING_ID).sum(1).max())
            x = x[:, : max(1, max_length)]
        mask = x != PADDING_ID
        states = self.net(input_ids=x.clamp(min=0), attention_mask=mask.long()).last_hidden_state
        return self.pooling(states, mask) if self.pooling else pool_tokens(states, mask, "mean")
