"""A faster nn.TransformerEncoderLayer for CPUs, with fewer copies and cheaper dropout of attention weights."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from seedbed.models.layers import can_use_fast_path
from seedbed.models.layers.dense import Linear, apply_linear
from seedbed.models.layers.noise import (
    Dropout,
    RandomStream,
    StochasticLayer,
    compute_binary_mask,
    compute_dropout_scale,
)

CHUNK_BYTES = 2**18  # attention maps are processed in chunks of this size, which fit in a CPU core's cache


def apply_softmax_base2_(scores: Tensor) -> Tensor:
    """Apply a base-2 softmax to the last axis of `scores` in place. Rows are shifted only if 2^x could overflow."""
    low, high = scores.aminmax()
    if not -60 < float(low) <= float(high) < 60:
        scores.sub_(scores.amax(2, keepdim=True))
    scores.exp2_()
    return scores.div_(scores.sum(2, keepdim=True))


class AttentionWithDropout(torch.autograd.Function):
    """Scaled dot-product attention with dropout on its weights. Tensors are (batch x heads, features, time)."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, rate: float, stream: RandomStream) -> Tensor:
        map_count, features, time = query.shape
        chunk_size = max(1, CHUNK_BYTES // (4 * time**2))
        ctx.chunks = [slice(start, start + chunk_size) for start in range(0, map_count, chunk_size)]
        ctx.scale = features**-0.5
        ctx.dropout_scale = compute_dropout_scale(rate)
        query = query * (ctx.scale / math.log(2))  # exp2 is faster than exp
        output = torch.empty_like(value)
        saved = []
        for chunk in ctx.chunks:
            weights = apply_softmax_base2_(torch.bmm(query[chunk].mT, key[chunk]))
            mask = compute_binary_mask(stream.draw_integers(weights.shape, weights.device), rate)
            masked_weights = mask.to(weights.dtype).mul_(weights)
            torch.bmm(value[chunk], masked_weights.mT, out=output[chunk])
            saved += [weights, masked_weights]
        output.mul_(ctx.dropout_scale)
        ctx.save_for_backward(query, key, value, output, *saved)
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, output, *saved = ctx.saved_tensors
        grad_output = grad_output.contiguous()
        row_sums = (grad_output * output).sum(1).unsqueeze(2)  # of each weight times its gradient
        grad_output = grad_output * ctx.dropout_scale
        grad_query, grad_key, grad_value = (torch.empty_like(value) for _ in range(3))
        for chunk, weights, masked_weights in zip(ctx.chunks, saved[::2], saved[1::2], strict=True):
            torch.bmm(grad_output[chunk], masked_weights, out=grad_value[chunk])
            grad_scores = torch.bmm(grad_output[chunk].mT, value[chunk]).mul_(masked_weights)
            grad_scores.addcmul_(weights, row_sums[chunk], value=-1)
            torch.bmm(key[chunk], grad_scores.mT, out=grad_query[chunk])
            torch.bmm(query[chunk], grad_scores, out=grad_key[chunk])
        return grad_query.mul_(ctx.scale), grad_key.mul_(math.log(2)), grad_value, None, None


class SelfAttention(nn.MultiheadAttention, StochasticLayer):
    """nn.MultiheadAttention over (batch, time, width), with a fast path for self-attention without masks."""

    def __init__(self, width: int, heads: int, dropout: float = 0.0) -> None:
        super().__init__(width, heads, dropout, batch_first=True)

    def forward(self, query: Tensor, key: Tensor, value: Tensor, *args: Any, **kwargs: Any) -> Any:
        has_no_masks = not args and kwargs == {"need_weights": False}
        if has_no_masks and query is key is value and query.dim() == 3 and can_use_fast_path(query):
            return self.apply_self_attention(query), None
        return super().forward(query, key, value, *args, **kwargs)

    def apply_self_attention(self, x: Tensor) -> Tensor:
        """Return the self-attention of `x` (batch, time, width), in the same shape."""
        batch, time, width = x.shape
        projected = apply_linear(x, self.in_proj_weight, self.in_proj_bias)
        heads = projected.view(batch, time, 3, self.num_heads, self.head_dim)
        if self.training and self.dropout > 0:
            # Features before time: the matrix kernels vectorize along the last axis, and heads are narrow.
            query, key, value = heads.permute(2, 0, 3, 4, 1).contiguous().flatten(1, 2)
            attended = AttentionWithDropout.apply(query, key, value, self.dropout, self.get_stream())
            attended = attended.view(batch, width, time).mT
        else:
            query, key, value = heads.permute(2, 0, 3, 1, 4)
            attended = F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        return apply_linear(attended, self.out_proj.weight, self.out_proj.bias)


class EncoderLayer(nn.TransformerEncoderLayer):
    """nn.TransformerEncoderLayer over (batch, time, width), built from the faster layers, which can be replaced."""

    def __init__(
        self,
        width: int,
        heads: int,
        feedforward: int,
        dropout: float,
        norm_first: bool = False,
        activation: str = "relu",
    ) -> None:
        super().__init__(width, heads, feedforward, dropout, activation, batch_first=True, norm_first=norm_first)
        self.self_attn = SelfAttention(width, heads, dropout)
        self.linear1 = Linear(width, feedforward)
        self.linear2 = Linear(feedforward, width)
        self.dropout = Dropout(dropout)
        self.dropout1 = Dropout(dropout)
        self.dropout2 = Dropout(dropout)

    # Overridden because in evaluation mode the stock forward calls one fused kernel instead of the submodules.
    def forward(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        masks = {}
        if src_mask is not None or src_key_padding_mask is not None or is_causal:
            masks = {"attn_mask": src_mask, "key_padding_mask": src_key_padding_mask, "is_causal": is_causal}
        if self.norm_first:
            x = src + self.apply_attention_block(self.norm1(src), masks)
            return x + self.apply_feedforward_block(self.norm2(x))
        x = self.norm1(src + self.apply_attention_block(src, masks))
        return self.norm2(x + self.apply_feedforward_block(x))

    def apply_attention_block(self, x: Tensor, masks: dict[str, Any]) -> Tensor:
        """Return self-attention and dropout of `x` (batch, time, width). `masks` are passed to `self_attn`."""
        return self.dropout1(self.self_attn(x, x, x, need_weights=False, **masks)[0])

    def apply_feedforward_block(self, x: Tensor) -> Tensor:
        """Return the feed-forward sublayer's output for `x` (batch, time, width)."""
        hidden = self.dropout(self.activation(self.linear1(x)))
        return self.dropout2(self.linear2(hidden))
