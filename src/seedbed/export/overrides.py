"""Detection of the overridden methods of a DataModule or task that an exported model would omit."""

import inspect
from typing import Any

from seedbed.errors import UserError
from seedbed.tasks.base import Task
from seedbed.tasks.classification import Classification
from seedbed.tasks.multilabel import Multilabel
from seedbed.tasks.quantile import Quantile
from seedbed.tasks.regression import Regression
from seedbed.utils.capabilities import is_declared

# The tasks whose prediction steps `Pipeline` reproduces.
EXPORTABLE_TASKS = (Classification, Multilabel, Quantile, Regression, Task)
# The methods of a DataModule that do not affect the mapping from an input to its prediction.
OVERRIDABLE_DATA_METHODS = {
    *("read", "get_source", "resolve_path", "baselines", "compute_extra_scores", "get_display_inputs"),
    *("get_epoch_order", "get_epoch_size", "train_dataloader", "val_dataloader"),
    *("default_loss", "default_scheduler", "default_task"),
}
# The methods of a task that `predict` calls and that the export does not trace.
UNTRACED_TASK_METHODS = {
    *("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer", "on_test_model_eval"),
    *("on_test_start", "on_test_epoch_start", "on_test_batch_start", "test_step", "on_test_batch_end"),
    *("to_original_units", "columns"),
}


def find_overridden_methods(subclass: type, base: type) -> dict[str, type]:
    """Return the methods and properties of `base` that `subclass` overrides, each with the class that defines it."""
    overridden = {}
    for name in dir(base):
        owner = next((candidate for candidate in subclass.__mro__ if name in vars(candidate)), base)
        if owner in base.__mro__ or name.startswith("__"):
            continue
        original = inspect.getattr_static(base, name)
        if inspect.isroutine(original) or isinstance(original, property):
            overridden[name] = owner
    return overridden


def require_exportable(data: Any, task: Task) -> None:
    """Raise a UserError if `data` or `task` overrides a prediction step that the ONNX model would omit.

    `data` is compared with its nearest class that declares `is_exportable = True`, which states that the class's
    `create_transform()` reproduces all its steps.
    """
    data_class, task_class = type(data), type(task)
    data_base = next((base for base in data_class.__mro__ if is_declared(base, "is_exportable")), None)
    if data_base is None:
        raise UserError(
            f"{data_class.__name__} does not declare is_exportable = True. Declare it if create_transform() "
            "reproduces the scaling of its batches, or use seedbed predict."
        )
    task_base = next(base for base in task_class.__mro__ if base in EXPORTABLE_TASKS)
    data_methods = find_overridden_methods(data_class, data_base)
    task_methods = find_overridden_methods(task_class, task_base)
    omitted = [(owner, name) for name, owner in data_methods.items() if name not in OVERRIDABLE_DATA_METHODS]
    omitted += [(owner, name) for name, owner in task_methods.items() if name in UNTRACED_TASK_METHODS]
    if omitted:
        owner, name = omitted[0]
        raise UserError(
            f"{owner.__name__}.{name} may change predictions, and cannot be exported to ONNX. "
            "Move that step into the model's forward, or use seedbed predict."
        )
