"""Properties of the shipped models, of the Network wrapper and of model capabilities."""

from functools import partial
from pathlib import Path

import pytest
import synthetic_data
import torch
import yaml
from hydra.utils import get_object
from torch import nn

from seedbed.data.base import DataSpec
from seedbed.models.augment import Augment
from seedbed.models.capabilities import ModelCapabilities, get_capabilities
from seedbed.models.mlp import MLP, Linear
from seedbed.models.network import Network
from seedbed.models.spec import Spec
from seedbed.models.tcn import TCN
from seedbed.models.transformer import Transformer
from seedbed.tasks.regression import Regression

CONF = Path(__file__).parents[2] / "conf" / "model"


def build_shipped_model(name, spec):
    arguments = yaml.safe_load((CONF / f"{name}.yaml").read_text())
    return get_object(arguments.pop("_target_"))(spec, **arguments)


@pytest.mark.parametrize(
    "name", ["linear", "mlp", "cnn", "resnet", "rnn", "lstm", "gru", "tcn", "transformer", "nhits", "patchtst"]
)
def test_shipped_model_exports_with_dynamic_batch_size(name):
    shape = (1, 8, 8) if name == "resnet" else (6, 2)
    model = build_shipped_model(name, Spec(shape, 3)).eval()
    program = torch.export.export(model, (torch.randn(4, *shape),), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
    x = torch.randn(7, *shape)
    torch.testing.assert_close(program.module()(x), model(x))


@pytest.mark.parametrize("name", ["nhits", "patchtst"])
@pytest.mark.parametrize("window, channels, horizon", [(1, 1, 1), (3, 2, 7), (29, 1, 1), (100, 3, 24)])
def test_forecaster_has_gradients_for_every_step_and_parameter(name, window, channels, horizon):
    torch.manual_seed(0)
    model, x = (
        build_shipped_model(name, Spec((window, channels), horizon)),
        torch.randn(8, window, channels, requires_grad=True),
    )
    forecast = model(x)
    forecast.square().sum().backward()
    assert forecast.shape == (8, horizon)
    assert x.grad.abs().sum(0).min() > 0
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_coarse_nhits_block_interpolates_linearly():
    model = build_shipped_model("nhits", Spec((16, 1), 8))
    _, forecast = model.blocks[0](torch.randn(5, 16, 1))  # two knots for eight steps
    assert forecast.diff().abs().min() > 0
    torch.testing.assert_close(forecast.diff(n=2), torch.zeros(5, 6))


def test_patchtst_is_equivariant_to_shift_and_scale():
    model, x = build_shipped_model("patchtst", Spec((24, 1), 6)).eval(), torch.randn(5, 24, 1)
    torch.testing.assert_close(model(30 * x + 100), 30 * model(x) + 100, rtol=1e-3, atol=1e-2)


def test_tcn_output_depends_on_exactly_its_receptive_field():
    torch.manual_seed(0)
    tcn, x = TCN(Spec((40, 2), 1), depth=2).eval(), torch.randn(16, 40, 2, requires_grad=True)
    tcn(x).sum().backward()
    assert tcn.receptive_field == 13
    assert x.grad.abs().sum((0, 2)).nonzero().flatten().tolist() == list(range(27, 40))
    assert TCN(Spec((40, 2), 1)).receptive_field == 61


@pytest.mark.parametrize("positions, is_invariant", [("none", True), ("learned", False), ("sinusoidal", False)])
def test_transformer_is_permutation_invariant_only_without_positions(positions, is_invariant):
    torch.manual_seed(0)
    model, x = (
        Transformer(Spec((9, 3), 1), positions=positions).double().eval(),
        torch.randn(4, 9, 3).double(),
    )
    assert torch.allclose(model(x), model(x[:, torch.randperm(9)]), rtol=0, atol=1e-12) == is_invariant
    assert not torch.equal(model.layers[0].linear1.weight, model.layers[1].linear1.weight)


def test_wrapper_adds_no_parameters_when_unused():
    network = Network(MLP, DataSpec((5, 2), 3), 3)
    assert list(network.parameters()) == list(network.model.parameters())


def test_linear_model_stays_linear_in_covariates():
    network = Network(Linear, DataSpec((5, 2), 1, context=3), 1, affine=True)
    a, b = ({"x": torch.randn(4, 5, 2), "context": torch.randn(4, 3)} for _ in range(2))
    midpoint = {name: (a[name] + b[name]) / 2 for name in a}
    torch.testing.assert_close(network(midpoint), (network(a) + network(b)) / 2)


class TwoHeads(nn.Module):
    """Has attributes with the names of capabilities, without inheriting from ModelCapabilities."""

    is_affine, ensemble_size, receptive_field = True, 2, 5

    def __init__(self, spec):
        super().__init__()
        self.heads = nn.ModuleList(nn.Linear(spec.shape[0], spec.outputs) for _ in range(2))

    def forward(self, x):
        return torch.stack([head(x) for head in self.heads], dim=1)

    def get_parameter_groups(self, lr):
        return [{"params": self.heads[0].parameters(), "lr": lr / 2}]


class DeclaredTwoHeads(TwoHeads, ModelCapabilities):
    """Opts in to the capabilities."""


@pytest.mark.parametrize("model_class, is_declared", [(TwoHeads, False), (DeclaredTwoHeads, True)])
def test_capabilities_apply_only_to_a_model_that_opts_in(model_class, is_declared):
    task = Regression.from_model(partial(model_class), DataSpec((3,), 1, context=2))
    groups = task.configure_optimizers()["optimizer"].param_groups
    assert [group["lr"] for group in groups] == ([1e-3, 5e-4] if is_declared else [1e-3])
    assert task.network.is_ensemble == (task.network.head is None) == is_declared
    assert get_capabilities(task.network.model).receptive_field == (5 if is_declared else None)


def test_augmentation_moves_pixels_in_training_only():
    torch.manual_seed(0)
    images = torch.zeros(400, 1, 9, 9)
    images[:, :, 4, 2] = 1
    augment = Augment(flip=True, shift=1, erase=0.0)
    positions = augment(images).nonzero()
    assert positions[:, 0].tolist() == list(range(400))
    assert {tuple(position) for position in positions[:, 2:].tolist()} == {
        (r, c) for r in (3, 4, 5) for c in (1, 2, 3, 5, 6, 7)
    }
    assert augment.eval()(images) is images
    erased = Augment(False, 0, 0.25)(torch.ones(2000, 1, 9, 9)).amin((1, 2, 3)) == 0
    assert erased.float().mean() == pytest.approx(0.25, abs=0.04)


def test_order_probe_and_figures(train, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    data = f"{synthetic_data.write_arrays(tmp_path)} probes.order=true trainer.max_epochs=6 optimizer.lr=0.01"
    unordered, tcn = train(f"{data} model=transformer model.positions=none"), train(f"{data} model=tcn")
    scores = unordered.result["order_test"]
    assert scores["reversed"] == pytest.approx(scores["recorded"]) == scores["shuffled"]
    assert tcn.result["order_test"]["reversed"] > 2 * tcn.result["order_test"]["recorded"]
    assert "receptive field of 13 steps for a window of 6" in tcn.text
    images = [EventAccumulator(str(run.directory)).Reload().Tags()["images"] for run in (unordered, tcn)]
    assert images == [["attention/layer_1", "attention/layer_2"], ["filters/first_layer"]]
