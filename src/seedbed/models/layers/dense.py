"""nn.Linear, with its large matrix products computed by oneDNN."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seedbed.models.layers import can_use_fast_path, is_traced
from seedbed.utils.private_torch import onednn_linear

MIN_ONEDNN_MULTIPLICATIONS = 3_000_000  # below this, the call overhead exceeds the gain


def compute_weight_gradient(gradient: Tensor, x: Tensor, multiply: Callable[..., Tensor] = onednn_linear) -> Tensor:
    """Return gradient^T x (outputs, inputs) for `gradient` (..., outputs) and `x` (..., inputs)."""
    gradient = gradient.flatten(0, -2)
    x = x.flatten(0, -2)
    # oneDNN copies its left operand, so put a much narrower matrix on the left.
    if x.shape[1] < min(gradient.shape[1], len(x) / 8):
        return multiply(x.T, gradient.T).T
    return multiply(gradient.T, x.T)


class LinearFunction(torch.autograd.Function):
    """F.linear of a matrix, and its gradients, through oneDNN."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return onednn_linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        needs_x, needs_weight, needs_bias = ctx.needs_input_grad
        # Grad mode is enabled here only for a second derivative, which the oneDNN call would not record.
        multiply: Any = F.linear if torch.is_grad_enabled() else onednn_linear
        grad_output = grad_output.contiguous()
        grad_x = multiply(grad_output, weight.T) if needs_x else None
        grad_weight = compute_weight_gradient(grad_output, x, multiply) if needs_weight else None
        grad_bias = grad_output.sum(0) if needs_bias else None
        return grad_x, grad_weight, grad_bias


def apply_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Return F.linear(x, weight, bias), computed by oneDNN if the product is large."""
    # Check for tracing first: a size comparison would specialize an exported model to one batch size.
    is_large = not is_traced() and x.numel() * weight.shape[0] >= MIN_ONEDNN_MULTIPLICATIONS
    if is_large and x.dim() > 1 and can_use_fast_path(x):
        # Reshape outside the Function, since autograd forbids in-place changes to a view created inside one.
        rows = LinearFunction.apply(x.contiguous().flatten(0, -2), weight, bias)
        return rows.unflatten(0, x.shape[:-1]) if x.dim() > 2 else rows
    return F.linear(x, weight, bias)


class Linear(nn.Linear):
    """nn.Linear, faster on large inputs."""

    def forward(self, input: Tensor) -> Tensor:
        return apply_linear(input, self.weight, self.bias)
