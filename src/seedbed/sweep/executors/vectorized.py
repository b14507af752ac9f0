"""One step of several cohort members as one batched computation over their stacked weights."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from seedbed.data.batches import Batch
from seedbed.models.layers.noise import Dropout, compute_scaled_mask, draw_from_streams
from seedbed.sweep.executors.base import UnsupportedJobError
from seedbed.sweep.executors.cohort_member import CohortMember, attach_trainer_stub, unpack_step_output
from seedbed.sweep.executors.support import ELEMENTWISE_OPTIMIZERS, get_module_signature
from seedbed.utils.private_torch import copy_tensors, step_optimizer, vmap


class FunctionalTask:
    """A copy of the task of `members` that takes the tensors `tensor_names` and dropout masks as arguments."""

    def __init__(self, members: Sequence[CohortMember], tensor_names: Sequence[str]) -> None:
        if any(get_module_signature(member.task) != get_module_signature(members[0].task) for member in members[1:]):
            raise UnsupportedJobError("the models differ in more than their weights")
        self.task = copy.deepcopy(members[0].task)
        attach_trainer_stub(self.task, members[0].stub, self)
        self.log_calls: list[tuple[str, Any, dict]] = []  # of the current step

        self.dropouts = {}  # for each layer of the copy, the corresponding layer of each member
        for name, layer in self.task.named_modules():
            if isinstance(layer, Dropout):
                member_layers: list = [member.task.get_submodule(name) for member in members]
                if any(member_layer.p for member_layer in member_layers):
                    self.dropouts[layer] = member_layers
        self.masks: Iterator[Tensor] = iter(())

        # The dict and key of each tensor, which torch.func.functional_call would look up at every step.
        self.slots: list[tuple[dict, str]] = []
        for name in tensor_names:
            owner_name, _, key = name.rpartition(".")
            owner = self.task.get_submodule(owner_name)
            self.slots.append((owner._parameters if key in owner._parameters else owner._buffers, key))
        self.initial_attributes = self.list_numeric_attributes()

    def log(self, name: str, value: Any, **options: Any) -> None:
        """Record a call of `LightningModule.log` with `name`, `value` and `options`, to replay outside vmap."""
        self.log_calls.append((name, value, options))

    def log_dict(self, values: Mapping[str, Any], **options: Any) -> None:
        """Call `log` with `options` for each entry of `values`."""
        for name, value in values.items():
            self.log(name, value, **options)

    def list_numeric_attributes(self) -> list:
        """Return the numbers and tensors that the submodules hold outside their parameters and buffers."""
        types = int | float | Tensor
        return [value for module in self.task.modules() for value in vars(module).values() if isinstance(value, types)]

    def require_unchanged_attributes(self) -> None:
        """Raise UnsupportedJobError if a step has assigned a numeric attribute, which all members would share."""
        if list(map(id, self.list_numeric_attributes())) != list(map(id, self.initial_attributes)):
            raise UnsupportedJobError("the model keeps state outside its parameters and buffers")

    def run_step(self, batch_keys: Sequence[str], batch_index: int, *tensors: Tensor) -> Sequence[Tensor]:
        """Call training_step and return the logged tensors, the loss and the output.

        `tensors` holds one member's weights and buffers, then the batch entries `batch_keys`, then dropout masks.
        """
        remaining = iter(tensors)
        for (slot, key), tensor in zip(self.slots, remaining, strict=False):
            slot[key] = tensor
        batch = dict(zip(batch_keys, remaining, strict=False))
        self.masks, self.log_calls = remaining, []
        loss, output = unpack_step_output(self.task.training_step(batch, batch_index))

        is_replaced = any(slot[key] is not tensor for (slot, key), tensor in zip(self.slots, tensors, strict=False))
        if is_replaced or next(self.masks, None) is not None:
            raise UnsupportedJobError("the model changes its structure during training")
        logged = [value.detach() for _, value, _ in self.log_calls if isinstance(value, Tensor)]
        return [*logged, loss] if output is None else [*logged, loss, output]

    def trace_dropout_calls(
        self, batch_keys: Sequence[str], tensors: Sequence[Tensor]
    ) -> list[tuple[list, torch.Size]]:
        """Return the members' layers and the input shape of each dropout call, from a step on copies of `tensors`.

        Masks can then be drawn outside vmap, from each member's own stream.
        """
        calls = []

        def record_call(member_layers: list, x: Tensor) -> Tensor:
            calls.append((member_layers, x.shape))
            return x

        for layer, member_layers in self.dropouts.items():
            vars(layer)["forward"] = partial(record_call, member_layers)
        self.run_step(batch_keys, 0, *(tensor[0].detach().clone() for tensor in tensors))
        for layer in self.dropouts:
            vars(layer)["forward"] = lambda x: x * next(self.masks)
        return calls


class VectorizedMembers:
    """Makes the parameters of each of `members` views of one row of a matrix (members, parameters)."""

    def __init__(self, members: Sequence[CohortMember]) -> None:
        self.members, task = members, members[0].task
        self.shapes = {name: weights.shape for name, weights in task.named_parameters() if weights.requires_grad}
        states = [dict(member.task.named_parameters()) | dict(member.task.named_buffers()) for member in members]
        untrained_names = [name for name in states[0] if name not in self.shapes]
        names = [*self.shapes, *untrained_names]
        self.functional_task = FunctionalTask(members, names)

        matrix = next(task.parameters()).new_empty(len(members), sum(shape.numel() for shape in self.shapes.values()))
        self.gradient_matrix = torch.zeros_like(matrix)
        self.gradients = self.split_by_parameter(self.gradient_matrix)
        self.weights = [block.detach() for block in self.split_by_parameter(matrix)]
        buffers = [states[0][name].new_empty(len(members), *states[0][name].shape) for name in untrained_names]
        self.tensors = self.weights + buffers
        for name, stacked in zip(names, self.tensors, strict=True):
            for state, row in zip(states, stacked, strict=True):
                state[name].data = row.copy_(state[name].detach())
        for weights in self.weights:
            weights.requires_grad_()

        self.optimizer = type(members[0].optimizer)([matrix], lr=1.0)
        for member, row, gradient in zip(members, matrix, self.gradient_matrix, strict=True):
            self.bind_optimizer(member, row, gradient)
        self.dropout_calls: dict[int, list] = {}  # by batch size

    def split_by_parameter(self, matrix: Tensor) -> list[Tensor]:
        """Return a view (members, *shape) of `matrix` (members, parameters) for each parameter.

        Weight matrices are stored transposed, which is the layout of their gradients from a batched product.
        """
        shapes = self.shapes.values()
        blocks = matrix.split([shape.numel() for shape in shapes], dim=1)
        return [
            block.view(-1, *reversed(shape)).mT if len(shape) == 2 else block.view(-1, *shape)
            for block, shape in zip(blocks, shapes, strict=True)
        ]

    def bind_optimizer(self, member: CohortMember, row: Tensor, gradient: Tensor) -> None:
        """Make `row`, with `gradient`, the only parameter of the optimizer of `member`, and share its state."""
        group, *other_groups = member.optimizer.param_groups
        has_all_parameters = member.is_stacked or len(group["params"]) == len(list(member.task.parameters()))
        if other_groups or not has_all_parameters or type(member.optimizer) not in ELEMENTWISE_OPTIMIZERS:
            raise UnsupportedJobError("the optimizer does not apply one elementwise update to all parameters")
        row.grad = gradient
        state = member.optimizer.state.pop(group["params"][0], {})
        self.optimizer.state[row] = member.optimizer.state[row] = state
        group["params"] = [row]
        member.is_stacked = True

    def run_step(self, batch: Batch, batch_index: int) -> tuple[Tensor, Tensor | None, Tensor]:
        """Take one optimizer step on `batch`, whose tensors are (members, batch, ...).

        Return the losses (members,), the outputs (members, batch, ...) and the gradient norms (members,).
        """
        keys, batch_size = list(batch), batch["x"].shape[1]
        tensors = [*self.tensors, *batch.values()]
        if batch_size not in self.dropout_calls:
            self.dropout_calls[batch_size] = self.functional_task.trace_dropout_calls(keys, tensors)
        masks = [
            draw_stacked_mask(layers, shape, self.gradient_matrix) for layers, shape in self.dropout_calls[batch_size]
        ]
        results = iter(vmap(partial(self.functional_task.run_step, keys, batch_index), tensors + masks))

        for name, value, options in self.functional_task.log_calls:
            member_values = next(results) if isinstance(value, Tensor) else [value] * len(self.members)
            for member, member_value in zip(self.members, member_values, strict=True):
                member.accumulator.batch_size = batch_size
                member.accumulator.log(name, member_value, **options)
        losses, output = next(results), next(results, None)

        copy_tensors(self.gradients, torch.autograd.grad(losses.sum(), self.weights))
        norms = torch.linalg.vector_norm(self.gradient_matrix, dim=1)
        if max_norm := self.members[0].max_gradient_norm:
            self.gradient_matrix.mul_((max_norm / (norms + 1e-6)).clamp(max=1)[:, None])
        step_optimizer(self.optimizer)
        return losses.detach(), output, norms

    def sync_parameter_groups(self) -> None:
        """Copy the members' optimizer hyperparameters. Members with equal ones share a group, and so a kernel call."""
        groups: dict[tuple, dict[str, Any]] = {}
        for member in self.members:
            member_group = member.optimizer.param_groups[0]
            hyperparameters = tuple(value for key, value in member_group.items() if key != "params")
            group = groups.setdefault(hyperparameters, member_group | {"params": []})
            group["params"] += member_group["params"]
        self.optimizer.param_groups = list(groups.values())


def draw_stacked_mask(layers: Sequence[Dropout], shape: torch.Size, like: Tensor) -> Tensor:
    """Return a scaled dropout mask (members, *shape) from each member's entry of `layers`, with the dtype of `like`."""
    if len({layer.p for layer in layers}) == 1:
        integers = draw_from_streams([layer.get_stream() for layer in layers], shape, like.device)
        return compute_scaled_mask(integers, layers[0].p, like.dtype)
    ones = like.new_ones(shape)
    return torch.stack([layer.draw_mask(ones, layer.p) if layer.p else ones for layer in layers])
