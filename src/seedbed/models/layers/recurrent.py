"""Faster nn.RNN and nn.GRU for CPUs, with a hand-written backpropagation through time.

Autograd records a dozen small operations and one weight gradient per time step. Here, each step computes only
what depends on the previous step, and the rest is batched over the sequence. nn.LSTM already has a fused kernel.

Weights are named as in torch's documentation, and tensors are (time, batch, features).
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from seedbed.models.layers import can_use_fast_path
from seedbed.models.layers.dense import compute_weight_gradient
from seedbed.utils.private_torch import onednn_linear, tanh_backward


def apply_half_tanh_(x: Tensor, minus_one: Tensor) -> Tensor:
    """tanh(x / 2) = 2 sigmoid(x) - 1, in place. The sigmoid kernel is several times faster than tanh's."""
    return torch.add(minus_one, x.sigmoid_(), alpha=2, out=x)


class RNNFunction(torch.autograd.Function):
    """h[t] = tanh(x[t] w_ih' + b_ih + h[t-1] w_hh' + b_hh), starting from zeros."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor, b_hh: Tensor) -> Tensor:
        minus_one = x.new_tensor(-1)
        # Everything is doubled for apply_half_tanh_.
        states = onednn_linear(x, 2 * w_ih, 2 * (b_ih + b_hh))
        recurrent = 2 * w_hh.T
        steps = states.unbind()
        for t, state in enumerate(steps):
            if t > 0:
                state.addmm_(steps[t - 1], recurrent)
            apply_half_tanh_(state, minus_one)
        ctx.save_for_backward(x, w_ih, w_hh, states)
        return states

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_states: Tensor) -> tuple[Tensor | None, ...]:
        x, w_ih, w_hh, states = ctx.saved_tensors
        grad = grad_states.clone(memory_format=torch.contiguous_format)  # becomes the gradient before the tanh
        grad_steps, steps = grad.unbind(), states.unbind()
        for t in reversed(range(len(steps))):
            tanh_backward(grad_steps[t], steps[t], out=grad_steps[t])
            if t > 0:
                grad_steps[t - 1].addmm_(grad_steps[t], w_hh)
        grad_x = onednn_linear(grad, w_ih.T) if ctx.needs_input_grad[0] else None
        grad_bias = grad.sum((0, 1))
        return (
            grad_x,
            compute_weight_gradient(grad, x),
            compute_weight_gradient(grad[1:], states[:-1]),
            grad_bias,
            grad_bias,
        )


class GRUFunction(torch.autograd.Function):
    """The GRU's equations, starting from zeros. The weights' rows are the reset gate, update gate and candidate."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor, b_hh: Tensor) -> Tensor:
        width = w_hh.shape[1]
        minus_one = x.new_tensor(-1)
        gates = onednn_linear(x, w_ih[: 2 * width], b_ih[: 2 * width])
        candidates = onednn_linear(x, 2 * w_ih[2 * width :], 2 * b_ih[2 * width :])  # doubled for apply_half_tanh_
        resets, updates = gates.chunk(2, dim=2)
        states = torch.empty_like(candidates)
        state = torch.zeros_like(states[0])
        recurrent_terms = []  # the recurrent term of each candidate, before the reset gate
        for gate, reset, update, candidate, next_state in zip(gates, resets, updates, candidates, states, strict=True):
            from_state, recurrent_term = onednn_linear(state, w_hh, b_hh).split_with_sizes([2 * width, width], dim=1)
            gate.add_(from_state).sigmoid_()
            apply_half_tanh_(candidate.addcmul_(reset, recurrent_term, value=2), minus_one)
            state = torch.lerp(candidate, state, update, out=next_state)
            recurrent_terms.append(recurrent_term)
        ctx.save_for_backward(x, w_ih, w_hh, gates, candidates, states, *recurrent_terms)
        return states

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_states: Tensor) -> tuple[Tensor | None, ...]:
        x, w_ih, w_hh, gates, candidates, states, *recurrent_terms = ctx.saved_tensors
        time, batch, width = states.shape
        transposed = w_hh.T.contiguous()
        # Gradients before the activations: of the three products with the state, and of the candidate.
        grad = states.new_empty(time, batch, 3 * width)
        grad_candidates = torch.empty_like(states)
        # Unbinding once is cheaper than indexing a tensor at every step.
        reset, update = (gate.unbind() for gate in gates.chunk(2, dim=2))
        candidate, state = candidates.unbind(), states.unbind()
        grad_reset, grad_update, grad_recurrent = (chunk.unbind() for chunk in grad.chunk(3, dim=2))
        grad_candidate, grad_step, grad_output = grad_candidates.unbind(), grad.unbind(), grad_states.unbind()

        grad_state = torch.zeros_like(state[0])
        for t in reversed(range(time)):
            grad_state.add_(grad_output[t])
            grad_carried = grad_state * update[t]
            grad_replaced = grad_state.sub_(grad_carried)
            tanh_backward(grad_replaced, candidate[t], out=grad_candidate[t])
            torch.mul(grad_replaced, state[t] - candidate[t], out=grad_update[t])
            torch.mul(grad_candidate[t], reset[t], out=grad_recurrent[t])
            through_reset = grad_recurrent[t] * recurrent_terms[t]
            torch.addcmul(through_reset, through_reset, reset[t], value=-1, out=grad_reset[t])
            grad_state = onednn_linear(grad_step[t], transposed).add_(grad_carried)

        grad_w_hh = compute_weight_gradient(grad[1:], states[:-1])
        grad_b_hh = grad.sum((0, 1))
        grad[:, :, 2 * width :] = grad_candidates  # now the gradient of the products with the input
        grad_x = onednn_linear(grad, w_ih.T) if ctx.needs_input_grad[0] else None
        return grad_x, compute_weight_gradient(grad, x), grad_w_hh, grad.sum((0, 1)), grad_b_hh


def can_use_fused_function(layer: nn.RNNBase, x: Any, hx: Tensor | None) -> bool:
    """Return whether `RNNFunction` or `GRUFunction` supports `layer` with input `x` and initial state `hx`."""
    if not (isinstance(x, Tensor) and can_use_fast_path(x) and x.dim() == 3):
        return False
    time = x.shape[1] if layer.batch_first else x.shape[0]
    return time > 1 and hx is None and layer.bias and not layer.bidirectional and not layer.dropout


def run_layers(layer: nn.RNNBase, function: Any, x: Tensor) -> tuple[Tensor, Tensor]:
    """Apply `function` to `x` with each set of weights in `layer`. Return the outputs and the last states."""
    if layer.batch_first:
        x = x.transpose(0, 1)
    last_states = []
    for weights in layer.all_weights:
        x = function.apply(x.contiguous(), *weights)
        last_states.append(x[-1])
    if layer.batch_first:
        x = x.transpose(0, 1)
    return x, torch.stack(last_states)


class RNN(nn.RNN):
    """nn.RNN, with a fast path for tanh, one direction and no initial state."""

    def forward(self, input: Any, hx: Tensor | None = None) -> Any:
        if self.nonlinearity == "tanh" and can_use_fused_function(self, input, hx):
            return run_layers(self, RNNFunction, input)
        return super().forward(input, hx)


class GRU(nn.GRU):
    """nn.GRU, with a fast path for one direction and no initial state."""

    def forward(self, input: Any, hx: Tensor | None = None) -> Any:
        if can_use_fused_function(self, input, hx):
            return run_layers(self, GRUFunction, input)
        return super().forward(input, hx)
