"""All calls to torch's private API, each with a public fallback for a release that lacks it.

A call belongs here only while it is measurably faster. `python benchmarks/private_calls.py` times them.
"""

from collections.abc import Callable, Sequence
from importlib import import_module

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.optim import Adam, AdamW, Optimizer

try:
    from torch._functorch.vmap import (
        _add_batch_dim,
        _remove_batch_dim,
        lazy_load_decompositions,
        vmap_increment_nesting,
    )

    HAS_FLAT_VMAP = True
except ImportError:
    HAS_FLAT_VMAP = False

optimizer_module = import_module("torch.optim.optimizer")

HAS_FOREACH = hasattr(torch, "_foreach_norm") and hasattr(torch, "_foreach_copy_")
HAS_ONEDNN_LINEAR = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
HAS_FUSED_ADAM = hasattr(torch, "_fused_adam_") and hasattr(optimizer_module, "_global_optimizer_pre_hooks")
HAS_TANH_BACKWARD = hasattr(torch.ops.aten, "tanh_backward")
HAS_TRANSFORM_CHECK = hasattr(torch._C, "_are_functorch_transforms_active")

ONE = torch.ones((), device="cpu")  # a Python number would be converted to a tensor for each parameter


def vmap(function: Callable[..., Sequence[Tensor]], tensors: Sequence[Tensor]) -> list[Tensor]:
    """Map `function` over dimension 0 of `tensors`, like torch.vmap but without its pytree overhead."""
    if not HAS_FLAT_VMAP:
        return list(torch.vmap(function)(*tensors))
    size = len(tensors[0])
    lazy_load_decompositions()
    with vmap_increment_nesting(size, "error") as level:
        outputs = function(*[_add_batch_dim(tensor, 0, level) for tensor in tensors])
        return [_remove_batch_dim(output, level, size, 0) for output in outputs]


def compute_gradient_norm(gradients: Sequence[Tensor]) -> Tensor:
    """Return the total L2 norm of `gradients`, as a scalar tensor."""
    if not gradients:
        return torch.zeros(())
    if not HAS_FOREACH:
        return torch.nn.utils.get_total_norm(gradients)
    return torch.linalg.vector_norm(torch.stack(torch._foreach_norm(list(gradients))))


def copy_tensors(destinations: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    """Copy each of `sources` into the corresponding tensor of `destinations`."""
    if HAS_FOREACH:
        torch._foreach_copy_(list(destinations), list(sources))
        return
    for destination, source in zip(destinations, sources, strict=True):
        destination.copy_(source)


def step_optimizer(optimizer: Optimizer) -> None:
    """Equivalent to `optimizer.step()`, without Adam's Python overhead, which dominates for a small model."""
    if not can_call_fused_adam(optimizer):
        optimizer.step()
        return
    for group in optimizer.param_groups:
        states = [optimizer.state[parameter] for parameter in group["params"]]
        steps = [state["step"] for state in states]
        kernel = torch._fused_adamw_ if group["decoupled_weight_decay"] else torch._fused_adam_
        with torch.no_grad():
            torch._foreach_add_(steps, [ONE] * len(steps))
            kernel(
                group["params"],
                [parameter.grad for parameter in group["params"]],
                [state["exp_avg"] for state in states],
                [state["exp_avg_sq"] for state in states],
                [],
                steps,
                lr=group["lr"],
                beta1=group["betas"][0],
                beta2=group["betas"][1],
                weight_decay=group["weight_decay"],
                eps=group["eps"],
                amsgrad=False,
                maximize=group["maximize"],
            )


def can_call_fused_adam(optimizer: Optimizer) -> bool:
    """Return whether `optimizer` is an initialized fused Adam on the CPU, with no hooks and no missing gradient."""
    if not HAS_FUSED_ADAM or type(optimizer) not in (Adam, AdamW):
        return False
    if optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks:
        return False
    if optimizer_module._global_optimizer_pre_hooks or optimizer_module._global_optimizer_post_hooks:
        return False
    for group in optimizer.param_groups:
        if not group["fused"] or group["amsgrad"] or "decoupled_weight_decay" not in group:
            return False
        for parameter in group["params"]:
            if not parameter.is_cpu or parameter.grad is None or not optimizer.state.get(parameter):
                return False
    return True


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """F.linear on the CPU without autograd: `x` (..., in), `weight` (out, in) and `bias` (out,) give (..., out).

    oneDNN uses the widest vector instructions, which BLAS may not.
    """
    if HAS_ONEDNN_LINEAR and x.dtype == torch.float32:
        return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")
    return F.linear(x, weight, bias)


def tanh_backward(gradient: Tensor, output: Tensor, out: Tensor) -> None:
    """Write `gradient` * (1 - `output`²) to `out`. All three have the same shape."""
    if HAS_TANH_BACKWARD:
        torch.ops.aten.tanh_backward.grad_input(gradient, output, grad_input=out)
    else:
        torch.addcmul(gradient, gradient * output, output, value=-1, out=out)


def is_functorch_active() -> bool:
    """Return whether this code runs under vmap or torch.func.grad, or True if torch cannot report that."""
    return torch._C._are_functorch_transforms_active() if HAS_TRANSFORM_CHECK else True
