"""CPU milliseconds for a forward and backward pass of 128 examples, against what its arithmetic alone would take.

    python benchmarks/step_floor.py

The floor is the multiplications of the matrix products and convolutions, at the rate of a large matrix product.
A second table gives that floor for the training steps of each whole sweep of speed.py, on all cores.
"""

import copy
import time
import timeit
from pathlib import Path

import torch
import yaml
from hydra.utils import get_object
from speed import EXTERNAL_PROJECT, TABLES
from stock_layers import with_stock_layers
from torch.utils.flop_counter import FlopCounterMode

from seedbed.models.spec import Spec
from seedbed.sweep.compose import compose_sweep
from seedbed.training.builders import build_components
from seedbed.utils.limits import count_usable_cores
from seedbed.utils.private_torch import onednn_linear
from seedbed.utils.process import prepare_process

MODEL_CONFIG_DIRECTORY = Path(__file__).parent.parent / "conf" / "model"
WINDOW, IMAGE = (30, 14), (1, 28, 28)
CASES = [(name, WINDOW) for name in ("mlp", "cnn", "tcn", "rnn", "lstm", "gru", "transformer")] + [("cnn", IMAGE)]


def measure_seconds(call):
    return min(timeit.repeat(call, timer=time.process_time, number=2, repeat=15)) / 2


def measure_step_seconds(model, x):
    return measure_seconds(lambda: model(x).square().mean().backward())


def count_flops(model, x):
    """Count the FLOPs of a training step of `model` on `x`. On the meta device, no fused kernel hides any."""
    with FlopCounterMode(display=False) as counter:
        copy.deepcopy(model).to("meta")(x.to("meta")).sum().backward()
    return counter.get_total_flops()


prepare_process()
torch.set_num_threads(1)
square = torch.randn(1024, 1024)
flops_per_second = 2 * 1024**3 / measure_seconds(lambda: onednn_linear(square, square))
print(f"One core multiplies matrices at {flops_per_second / 1e9:.0f} GFLOPS.\n")
print("| Model | Input | Stock layers | Shipped | Floor | Floor's share |\n|---|---|--:|--:|--:|--:|")
for name, shape in CASES:
    arguments = yaml.safe_load((MODEL_CONFIG_DIRECTORY / f"{name}.yaml").read_text())
    model = get_object(arguments.pop("_target_"))(Spec(shape, 10), **arguments)
    x = torch.randn(128, *shape)
    floor = count_flops(model, x) / flops_per_second
    stock, shipped = measure_step_seconds(with_stock_layers(copy.deepcopy(model)), x), measure_step_seconds(model, x)
    times = " | ".join(f"{1000 * value:.2f}" for value in (stock, shipped, floor))
    print(f"| `{name}` | {' x '.join(map(str, shape))} | {times} | {floor / shipped:.0%} |")

print("\n| Sweep | Floor s |\n|---|--:|")
for name, overrides in TABLES["sweeps"].items():
    if overrides.startswith("-m") and EXTERNAL_PROJECT not in overrides:
        jobs = compose_sweep(overrides.split()[1:])
        components = build_components(jobs[0])
        flops_per_example = (
            count_flops(components.module.network.model, torch.randn(128, *components.data.spec.shape)) / 128
        )
        example_count = len(jobs) * jobs[0].config["trainer"]["max_epochs"] * components.data.get_epoch_size()
        print(f"| {name} | {flops_per_example * example_count / flops_per_second / count_usable_cores():.1f} |")
