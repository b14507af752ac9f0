"""Time each call in seedbed/utils/private_torch.py against its public fallback, in CPU microseconds on one thread."""

import time
import timeit
from unittest.mock import patch

import torch

from seedbed.utils import private_torch

torch.set_num_threads(1)
gradients = [torch.randn(shape) for shape in [(128, 30), (128,), (128, 128), (128,), (1, 128), (1,)]]
stacked = [torch.randn(8, *gradient.shape) for gradient in gradients]
copies = [gradient.clone() for gradient in gradients]
x, weight = torch.randn(256, 420), torch.randn(128, 420)
gradient, state, out = torch.randn(3, 128, 64)
parameters = [torch.zeros_like(gradient) for gradient in gradients]
for parameter, parameter_gradient in zip(parameters, gradients, strict=True):
    parameter.grad = parameter_gradient
optimizer = torch.optim.Adam(parameters, fused=True)

CALLS = {
    "step_optimizer": ("HAS_FUSED_ADAM", lambda: private_torch.step_optimizer(optimizer)),
    "vmap": ("HAS_FLAT_VMAP", lambda: private_torch.vmap(lambda *tensors: tensors[:2], stacked)),
    "compute_gradient_norm": ("HAS_FOREACH", lambda: private_torch.compute_gradient_norm(gradients)),
    "copy_tensors": ("HAS_FOREACH", lambda: private_torch.copy_tensors(copies, gradients)),
    "onednn_linear": ("HAS_ONEDNN_LINEAR", lambda: private_torch.onednn_linear(x, weight)),
    "tanh_backward": ("HAS_TANH_BACKWARD", lambda: private_torch.tanh_backward(gradient, state, out)),
}


def measure_microseconds(call):
    return min(timeit.repeat(call, timer=time.process_time, number=200, repeat=7)) / 200 * 1e6


for name, (flag_name, call) in CALLS.items():
    private = measure_microseconds(call)
    with patch.object(private_torch, flag_name, False):
        print(f"{name:<22} private {private:6.1f}   public {measure_microseconds(call):6.1f}")
