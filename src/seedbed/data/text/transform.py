"""From token IDs to the inputs of a text model, for training, prediction and export."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from seedbed.data.batches import Batch
from seedbed.data.common.backbone import check_weights, load_text_backbone
from seedbed.data.text.tokens import PADDING, RESERVED, START
from seedbed.data.transform import Transform
from seedbed.models.backbones import PADDING_ID


def pad_sequences(ids: np.ndarray, offsets: np.ndarray, rows: np.ndarray, length: int) -> np.ndarray:
    """Return the last `length` tokens of the texts `rows` as (n, length), left-padded with PADDING and START.

    Text i is `ids[offsets[i]:offsets[i + 1]]`. The length is fixed, so that a text does not depend on its batch.
    """
    starts, ends = offsets[rows, None], offsets[rows + 1, None]
    positions = ends + np.arange(-length, 0)
    padding = np.where(positions == starts - 1, START, PADDING)
    return np.where(positions >= starts, ids[positions.clip(0)], padding)


def pad_bags(bags: sparse.csr_array, weights: np.ndarray | None) -> dict[str, np.ndarray]:
    """Return the column indices "x" of `bags` and their `weights` as "strength", both (n, max count), zero-padded."""
    counts = np.diff(bags.indptr)
    mask = np.arange(counts.max()) < counts[:, None]
    x, strength = np.zeros(mask.shape, np.int64), np.zeros(mask.shape, np.float32)
    x[mask] = bags.indices
    strength[mask] = 1 if weights is None else weights[bags.indices]
    return {"x": x, "strength": strength}


class TextTransform(Transform):
    """Takes the padded token IDs, since ONNX has no tokenizer, and applies the frozen backbone if there is one."""

    def declare_inputs(self, data: Any) -> None:
        self.backbone: nn.Module = nn.Identity()
        if data.backbone is not None:
            backbone = load_text_backbone(data.backbone, data.fitted)
            description = f"the token IDs from the tokenizer of {backbone.name}, right-padded with {PADDING_ID}"
            self.add_input("x", [data.fitted["length"]], description, torch.int64)
            if data.frozen:
                check_weights(backbone, data.fitted["backbone_weights"])
                self.backbone = backbone
            return
        self.tables["words"] = data.fitted["bag"]["words"]
        numbering = f"the IDs of the words in the metadata start at {RESERVED}"
        if data.spec.bag:
            self.add_input("x", [None], f"the IDs of the text's words and n-grams; {numbering}", torch.int64)
            self.add_input("strength", [None], "the weight of each ID, and 0 for padding")
        else:
            description = f"the text's last tokens: 0 is left padding, 1 the start, 2 an unknown word; {numbering}"
            self.add_input("x", data.spec.shape, description, torch.int64)

    def get_raw_inputs(self, data: Any, examples: np.ndarray, batch: Batch) -> dict[str, Any]:
        return batch if data.backbone is None else {"x": data.get_backbone_inputs(examples)}

    def forward(self, inputs: dict[str, Tensor]) -> Batch:
        return inputs | {"x": self.backbone(inputs["x"])}
