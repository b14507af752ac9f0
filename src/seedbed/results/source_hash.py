"""A hash of the source code that a job uses: the syntax tree of each module that its config names or imports.

Nothing is imported here. Comments, docstrings and formatting do not count. For a module that this process has
imported, the hash is of the source that was executed, even if its file has been edited since.
"""

import ast
import importlib.machinery
import secrets
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

from seedbed.results.audit import executed_sources, is_installed
from seedbed.utils.hashing import compute_hash

FRAMEWORKS = {"torch", "lightning", "pytorch_lightning", "hydra", "builtins"}  # identified by their versions
NEVER_TRUE_ON_IMPORT = ("__name__ == '__main__'", "TYPE_CHECKING", "typing.TYPE_CHECKING")


@dataclass
class SourceSummary:
    """What the syntax tree of one file contains."""

    hash: str = ""
    imports: set[str] = field(default_factory=set)  # dotted names, each of a module or of something inside one
    identifiers: set[str] = field(default_factory=set)
    strings: set[str] = field(default_factory=set)


def compute_source_hash(*names: str) -> str:
    """Hash the code behind the dotted `names`, such as the values of `_target_`."""
    hashes = {module: summarize_module(module).hash for module in find_imported_modules(*names)}
    for package in {name.partition(".")[0] for name in names} - FRAMEWORKS - hashes.keys():
        hashes[package] = compute_package_hash(package)
    return compute_hash(hashes)


@cache
def find_imported_modules(*names: str) -> frozenset[str]:
    """Return the local modules that contain `names`, and those that they import, directly or not."""
    modules: set[str] = set()
    pending = list(names)
    visited = set(pending)
    while pending:
        name = pending.pop()
        references = {name.rpartition(".")[0] or name}
        if find_local_source(name):
            modules.add(name)
            references |= summarize_module(name).imports
        pending += references - visited
        visited |= references
    return frozenset(modules)


@cache
def compute_package_hash(package: str) -> str:
    """Hash the bytes of the source files of the installed `package`, which is too large to parse."""
    if package == "__main__":  # defined in a notebook, where an edit cannot be detected
        return secrets.token_hex()
    spec = find_spec(package)
    if spec is None:
        return ""
    paths = [path for root in spec.submodule_search_locations or () for path in sorted(Path(root).rglob("*.py"))]
    if not paths and spec.has_location and spec.origin:
        paths = [Path(spec.origin)]
    return compute_hash(*(path.read_bytes() for path in paths if is_installed(str(path)) or path.suffix != ".py"))


@cache
def find_local_source(name: str) -> str | None:
    """Return the source file of the module `name`, if it is part of seedbed or of the user's project."""
    parent = name.rpartition(".")[0]
    is_seedbed = name.partition(".")[0] == "seedbed"
    if parent and not is_seedbed and all(map(is_installed, find_package_directories(parent))):
        return None
    if name in sys.modules:
        path = vars(sys.modules[name]).get("__file__")
    else:
        spec = find_spec(name)
        path = spec.origin if spec else None
    if path and path.endswith(".py") and Path(path).is_file() and (is_seedbed or not is_installed(path)):
        return str(Path(path).absolute())
    return None


def find_spec(name: str) -> importlib.machinery.ModuleSpec | None:
    """Return the spec of the module `name` without importing its parents, unlike importlib.util.find_spec."""
    parent, _, child = name.rpartition(".")
    if not parent:
        specs = (finder.find_spec(name, None) for finder in sys.meta_path if hasattr(finder, "find_spec"))
        return next(filter(None, specs), None) if name not in sys.modules else sys.modules[name].__spec__
    directories = find_package_directories(parent)
    return importlib.machinery.PathFinder.find_spec(child, directories) if directories else None


@cache
def find_package_directories(name: str) -> list[str]:
    """Return the `__path__` of the package `name` without importing it, or [] if it is not a package."""
    if name in sys.modules:
        return list(vars(sys.modules[name]).get("__path__") or ())
    spec = find_spec(name)
    return list(spec.submodule_search_locations or ()) if spec else []


@cache
def read_source(path: str) -> bytes:
    """Return the content of the source file `path`, cached until `clear_source_caches`."""
    return Path(path).read_bytes()


def summarize_module(name: str) -> SourceSummary:
    """Summarize the local module `name`, as it was executed or else as it is on disk."""
    path = find_local_source(name)
    assert path is not None
    is_package = Path(path).stem == "__init__"
    source = executed_sources.get(path) if name in sys.modules else None
    package = name if is_package else name.rpartition(".")[0]
    return summarize_source(read_source(path) if source is None else source, package, is_package)


def clear_source_caches() -> None:
    """Clear the caches that depend on source files. Each command calls this first, since files may have changed."""
    for function in (
        find_imported_modules,
        find_local_source,
        find_package_directories,
        compute_package_hash,
        read_source,
    ):
        function.cache_clear()


@cache
def summarize_source(source: bytes, package: str = "", is_package: bool = False) -> SourceSummary:
    """Summarize `source` in one pass, as ast.walk and ast.dump are slow. Relative imports start from `package`."""
    summary = SourceSummary()
    tokens: list[object] = []

    def visit(node: Any, in_function: bool) -> None:
        if isinstance(node, list):
            tokens.append("[")
            for item in node:
                if not has_no_effect(item):
                    visit(item, in_function)
            tokens.append("]")
        elif not isinstance(node, ast.AST):
            tokens.append(node)
        else:
            if isinstance(node, ast.Name | ast.Attribute):
                summary.identifiers.add(node.id if isinstance(node, ast.Name) else node.attr)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                summary.strings.add(node.value)
            # Every module of a package runs its __init__.py, but not the functions in it.
            elif isinstance(node, ast.Import | ast.ImportFrom) and not (is_package and in_function):
                summary.imports.update(list_imported_names(node, package))
            tokens.append(type(node).__name__)
            for field_name in node._fields:
                if field_name != "ctx":
                    visit(getattr(node, field_name, None), in_function or isinstance(node, ast.FunctionDef))

    try:
        visit(ast.parse(source).body, in_function=False)
    except (SyntaxError, RecursionError):  # such as a file that is imported only under some condition
        tokens = [source]
    summary.hash = compute_hash(repr(tokens).encode())
    return summary


def has_no_effect(node: object) -> bool:
    """Return whether `node` is a docstring, or a block that an import skips."""
    if isinstance(node, ast.If) and isinstance(node.test, ast.Name | ast.Attribute | ast.Compare):
        return node.col_offset == 0 and not node.orelse and ast.unparse(node.test) in NEVER_TRUE_ON_IMPORT
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def list_imported_names(node: ast.Import | ast.ImportFrom, package: str) -> list[str]:
    """Return the absolute dotted names that `node` imports. Relative imports start from `package`."""
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    module = node.module or ""
    with suppress(ImportError):  # a relative import outside any package
        module = resolve_name("." * node.level + module, package)
    return [f"{module}.{alias.name}" for alias in node.names]
