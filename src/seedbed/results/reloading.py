"""Unloading edited modules, so that a script or notebook that trains again imports their current source."""

import importlib
import importlib.util
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from seedbed.errors import UserError
from seedbed.results.audit import executed_sources, is_installed, observed_imports
from seedbed.results.inputs import compute_version, import_time_inputs
from seedbed.results.source_hash import clear_source_caches, find_imported_modules, summarize_source


def unload_edited_modules() -> list[str]:
    """Remove the edited modules and those that import them from sys.modules. Return the names of the former."""
    clear_source_caches()
    importlib.invalidate_caches()
    paths = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}
    local_paths = {
        name: path
        for name, path in paths.items()
        if isinstance(path, str) and path.endswith(".py") and not is_installed(path) and Path(path).is_file()
        if name not in ("__main__", "__mp_main__")
    }
    edited = {name for name, path in local_paths.items() if is_edited(name, path)}
    outdated = [name for name in local_paths if edited and edited & find_imported_modules(name)]
    if "seedbed.cli.train" in outdated:
        raise UserError(f"{local_paths[min(edited)]} was edited after it was imported. Restart Python to run it.")
    for name in outdated:
        parent, _, child = name.rpartition(".")
        del sys.modules[name]
        if parent in sys.modules:
            vars(sys.modules[parent]).pop(child, None)
        import_time_inputs.pop(local_paths[name], None)
        with suppress(OSError):  # Python trusts cached bytecode after an edit of equal size within one second
            Path(importlib.util.cache_from_source(local_paths[name])).unlink()
    for path in executed_sources.keys() - {path for name, path in local_paths.items() if name not in outdated}:
        del executed_sources[path]  # its code is gone, so the next job cannot depend on it
        observed_imports.discard(path)
    clear_source_caches()
    return sorted(edited)


def is_edited(name: str, path: str) -> bool:
    """Return whether the module `name` may differ from a fresh import of its file `path`."""
    source = Path(path).read_bytes()
    if path not in executed_sources:  # it was imported before seedbed
        if name.partition(".")[0] != "seedbed" and Path(path).stat().st_mtime > psutil.Process().create_time():
            return True
        executed_sources[path] = source
    if any(compute_version(key, Path.cwd()) != version for key, version in import_time_inputs[path].items()):
        return True
    executed = executed_sources[path]
    return source != executed and summarize_source(source).hash != summarize_source(executed).hash
