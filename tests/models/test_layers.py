"""The faster layers give the stock layers' outputs and gradients."""

import copy
import runpy
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from seedbed.models.layers.attention import AttentionWithDropout, EncoderLayer
from seedbed.models.layers.convolution import BatchNorm1d, Conv1d, Conv2d, MaxPool1d, MaxPool2d
from seedbed.models.layers.dense import Linear, apply_linear
from seedbed.models.layers.noise import RandomStream, compute_scaled_mask
from seedbed.models.layers.recurrent import GRU, RNN
from seedbed.models.spec import Spec
from seedbed.models.tcn import TCN
from seedbed.utils import private_torch

with_stock_layers = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/stock_layers.py"))["with_stock_layers"]


class ChannelsLast(nn.Sequential):
    def forward(self, x):
        return super().forward(x.mT)


LAYERS = {
    "large linear": (lambda: Linear(300, 200), (64, 300)),
    "linear over time": (lambda: Linear(64, 96, bias=False), (20, 30, 64)),
    "conv1d": (lambda: Conv1d(4, 6, 3, stride=2, padding=2, dilation=2, groups=2), (5, 4, 11)),
    "conv1d same": (lambda: Conv1d(4, 6, 3, padding="same"), (5, 4, 11)),
    "conv2d": (lambda: Conv2d(1, 6, 3, padding=1), (5, 1, 9, 8)),
    "strided 1x1 conv2d": (lambda: Conv2d(4, 8, 1, stride=2), (16, 4, 12, 11)),
    "pool and norm": (lambda: ChannelsLast(MaxPool1d(2, ceil_mode=True), BatchNorm1d(4)), (5, 11, 4)),
    "pooled image": (lambda: nn.Sequential(Conv2d(1, 6, 3), MaxPool2d(2), nn.ReLU(True)), (5, 1, 10, 8)),
    "pooled odd image": (lambda: nn.Sequential(Conv2d(1, 6, 3), MaxPool2d(2, ceil_mode=True)), (5, 1, 9, 8)),
    "linear with in-place activation": (lambda: nn.Sequential(Linear(64, 96), nn.ReLU(True)), (20, 30, 64)),
    "rnn": (lambda: RNN(3, 8, num_layers=2, batch_first=True), (5, 7, 3)),
    "rnn of one step": (lambda: RNN(3, 8, batch_first=True), (5, 1, 3)),
    "gru": (lambda: GRU(3, 8, num_layers=2, batch_first=True), (5, 7, 3)),
    "gru time first": (lambda: GRU(3, 8), (7, 5, 3)),
    "bidirectional gru": (lambda: GRU(3, 8, bidirectional=True), (7, 5, 3)),
    "post-norm": (lambda: EncoderLayer(8, 2, 16, 0.0), (5, 7, 8)),
    "pre-norm": (lambda: EncoderLayer(8, 2, 16, 1e-9, norm_first=True), (5, 7, 8)),
    "tcn, odd window": (lambda: TCN(Spec((13, 3), 2), width=6), (5, 13, 3)),
    "tcn, even window": (lambda: TCN(Spec((30, 3), 2), width=6, depth=6, kernel_size=2), (5, 30, 3)),
}


@pytest.mark.parametrize("dtype, tolerance", [(torch.float64, 1e-7), (torch.float32, 2e-4)])
@pytest.mark.parametrize("name", LAYERS)
def test_outputs_and_gradients_match_stock_layer(name, dtype, tolerance):
    torch.manual_seed(0)
    create_layer, shape = LAYERS[name]
    fast = create_layer().to(dtype)
    stock = with_stock_layers(copy.deepcopy(fast))
    assert not any(type(module).__module__.startswith("seedbed") for module in stock.modules())
    x, results = torch.randn(shape, dtype=dtype, requires_grad=True), []
    for layer in (stock, fast):
        outputs = layer(x)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        gradients = torch.autograd.grad(sum(y.sin().sum() for y in outputs), [x, *layer.parameters()])
        results.append([*outputs, *gradients, *layer.buffers()])
    torch.testing.assert_close(*results, rtol=tolerance, atol=tolerance)


def test_pooling_breaks_ties_as_torch_does_and_has_a_second_derivative():
    torch.manual_seed(0)
    x = torch.randint(2, (3, 4, 6, 8)).float().to(memory_format=torch.channels_last).requires_grad_()
    weights, results = torch.randn(3, 4, 3, 4), []
    for pool in (nn.MaxPool2d(2), MaxPool2d(2)):
        loss = (pool(x) * weights).sin().sum()
        (gradient,) = torch.autograd.grad(loss, x, retain_graph=True)
        (differentiable_gradient,) = torch.autograd.grad(loss, x, create_graph=True)
        results.append(
            [gradient, differentiable_gradient, *torch.autograd.grad(differentiable_gradient.square().sum(), x)]
        )
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("optimizer_class", [torch.optim.Adam, torch.optim.AdamW])
@pytest.mark.parametrize("arguments", [{}, {"amsgrad": True}, {"maximize": True, "betas": (0.5, 0.9)}])
def test_direct_optimizer_step_matches_public_step(optimizer_class, arguments):
    results = []
    for step in (lambda optimizer: optimizer.step(), private_torch.step_optimizer):
        torch.manual_seed(0)
        first, second = nn.Linear(3, 3), nn.Linear(3, 1)
        groups = [{"params": first.parameters()}, {"params": second.parameters(), "lr": 0.3}]
        optimizer, hook_calls = optimizer_class(groups, lr=0.1, weight_decay=0.2, fused=True, **arguments), []
        for step_index in range(8):
            optimizer.zero_grad()
            x = torch.randn(4, 3)
            second(x if step_index == 3 else first(x)).sum().backward()  # one step leaves a layer without a gradient
            if step_index == 6:
                optimizer.register_step_post_hook(lambda *_, calls=hook_calls: calls.append(1))
            step(optimizer)
        results.append([*first.parameters(), *second.parameters(), optimizer.state_dict()["state"], len(hook_calls)])
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("size", [1, 30])
def test_attention_dropout_matches_the_formula(size):
    tensors = [(size * torch.randn(6, 4, 8, dtype=torch.float64)).requires_grad_() for _ in range(3)]
    query, key, value = tensors
    mask = compute_scaled_mask(RandomStream(1).draw_integers((6, 8, 8), query.device), 0.3, torch.float64)
    expected = value @ (F.softmax(query.mT @ key / 2, dim=2) * mask).mT
    actual = AttentionWithDropout.apply(*tensors, 0.3, RandomStream(1))
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y.sin().sum(), tensors) for y in (actual, expected)))


@pytest.mark.parametrize("draw", [RandomStream.draw_integers, RandomStream.draw_on_device])
@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_dropout_mask_has_expected_rate_and_mean(draw, rate):
    mask = compute_scaled_mask(draw(RandomStream(3), (1001, 999), torch.device("cpu")), rate, torch.float32)
    assert (mask == 0).float().mean() == pytest.approx(rate, abs=0.002)
    assert mask.mean() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    "apply_network",
    [
        lambda net, x: torch.autograd.grad(net(x).sum(), x, create_graph=True)[0],
        lambda net, x: torch.func.grad(lambda x: net(x).sum())(x),
        lambda net, x: torch.autocast("cpu")(net)(x).float(),
        lambda net, x: net(x.T.contiguous().T).relu_().T,
        lambda net, x: net(x[:1].expand(64, -1)),
        lambda net, x: net(x.view(2, 4, 8, 300)),
    ],
    ids=["gradient penalty", "torch.func", "autocast", "transposed", "expanded", "four axes"],
)
def test_large_linear_matches_stock_layer_in_every_mode(apply_network):
    torch.manual_seed(0)
    fast = nn.Sequential(Linear(300, 400), nn.Tanh(), Linear(400, 200, bias=False))
    stock, x = with_stock_layers(copy.deepcopy(fast)), torch.randn(64, 300, requires_grad=True)
    results = [
        torch.autograd.grad(apply_network(net, x).square().sum(), list(net.parameters())) for net in (stock, fast)
    ]
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("training", [True, False])
def test_encoder_layer_calls_replaced_attention(training):
    class ZeroAttention(nn.MultiheadAttention):
        def forward(self, query, key, value, **options):
            return torch.zeros_like(query), None

    layer, x = EncoderLayer(8, 2, 16, 0.0, norm_first=True).train(training), torch.randn(5, 7, 8)
    layer.self_attn = ZeroAttention(8, 2, batch_first=True)
    with torch.no_grad():
        torch.testing.assert_close(layer(x), x + layer.linear2(layer.linear1(layer.norm2(x)).relu()))


def test_encoder_layer_supports_masks():
    fast, x = EncoderLayer(8, 2, 16, 0.0), torch.randn(5, 7, 8)
    mask = nn.Transformer.generate_square_subsequent_mask(7)
    torch.testing.assert_close(fast(x, mask), with_stock_layers(copy.deepcopy(fast))(x, mask))


def test_dropout_repeats_its_masks_when_a_block_is_recomputed():
    block, x = EncoderLayer(8, 2, 16, 0.5), torch.randn(5, 7, 8, requires_grad=True)
    gradients = []
    for run in (block, lambda x: checkpoint(block, x, use_reentrant=False)):
        torch.manual_seed(0)
        gradients.append(torch.autograd.grad(run(x).sin().sum(), x))
    torch.testing.assert_close(*gradients)
    assert not torch.equal(block(x), block(x))


def test_private_calls_agree_with_their_public_fallbacks(monkeypatch):
    a, b = torch.randn(2, 4, 3)

    def call_functions():
        copied, before_tanh = torch.empty(2, 4, 3)
        private_torch.copy_tensors([copied], [a])
        private_torch.tanh_backward(a, b, out=before_tanh)
        mapped = private_torch.vmap(lambda x, y: (x @ y,), [a, b])
        return [
            copied,
            before_tanh,
            *mapped,
            private_torch.compute_gradient_norm([a, b]),
            private_torch.onednn_linear(a, b),
        ]

    expected = call_functions()
    for name in vars(private_torch):
        if name.startswith("HAS_"):
            monkeypatch.setattr(private_torch, name, False)
    torch.testing.assert_close(call_functions(), expected)


@pytest.mark.parametrize("view", [lambda m: m[5:305, :200].T, lambda m: m[1:201, 7:307], lambda m: m[:400:2, :600:2]])
def test_large_linear_supports_strided_weight_views(view):
    torch.manual_seed(0)
    matrix, x = torch.randn(400, 600, requires_grad=True), torch.randn(64, 300, requires_grad=True)
    outputs = [multiply(x, view(matrix), matrix[:200, 3]) for multiply in (F.linear, apply_linear)]
    results = [[y, *torch.autograd.grad(y.square().mean(), [x, matrix])] for y in outputs]
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4)
