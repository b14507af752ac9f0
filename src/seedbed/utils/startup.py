"""Reduces a command's start-up time."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

# Lightning imports torchmetrics, which imports these for a few of its metrics wherever they are installed.
DEFERRED_IMPORTS = {
    "scipy.signal": ("hamming",),
    "transformers": ("AutoModel", "AutoTokenizer"),
    "torchvision": ("transforms",),
    "torchvision.models": ("resnet50", "vgg16", "VGG16_Weights"),
}


@contextmanager
def optimize_imports() -> Iterator[None]:
    """Speed up the imports in the block: defer unused packages, and pause the garbage collector."""
    gc.disable()
    try:
        import_torchmetrics()
        yield
        freeze_objects()
    finally:
        gc.enable()


def freeze_objects() -> None:
    """Exempt all existing objects from garbage collection, which also saves over a second at exit."""
    gc.freeze()
    atexit.unregister(unfreeze_for_nanobind)
    atexit.register(unfreeze_for_nanobind)


def unfreeze_for_nanobind() -> None:
    """Undo `freeze_objects` if nanobind is loaded, since it reports each object that remains at exit as a leak."""
    if any(subclass.__module__ == "nanobind" for subclass in object.__subclasses__()):
        gc.unfreeze()


class LazyImport:
    """A proxy for the class, function or module `dotted_name`, which is imported on first use."""

    def __init__(self, dotted_name: str) -> None:
        self.dotted_name = dotted_name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__"):  # tools that inspect all modules look these up
            raise AttributeError(attribute)
        return getattr(resolve_name(self.dotted_name), attribute)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return resolve_name(self.dotted_name)(*args, **kwargs)


def import_torchmetrics() -> None:
    """Import torchmetrics without the packages of `DEFERRED_IMPORTS`. The metrics that need them still work."""
    if "torchmetrics" in sys.modules:
        return
    import_module("torch")  # before the placeholders exist
    placeholders = {}
    for name, attributes in DEFERRED_IMPORTS.items():
        if name not in sys.modules and find_spec(name.partition(".")[0]):
            placeholders[name] = ModuleType(name)
            vars(placeholders[name]).update({attribute: LazyImport(f"{name}.{attribute}") for attribute in attributes})
    sys.modules.update(placeholders)
    try:
        import_module("torchmetrics")
    except (ImportError, AttributeError):  # a release that needs other attributes is imported normally
        for name in [name for name in sys.modules if name.partition(".")[0] == "torchmetrics"]:
            del sys.modules[name]
    finally:
        for name in placeholders:
            del sys.modules[name]
