"""Traversals of a config that consists of plain dicts and lists."""

from collections.abc import Iterator
from typing import Any


def flatten_config(config: dict, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted key, after `prefix`, and the value of each leaf of `config`. A list is a leaf."""
    for key, value in config.items():
        if isinstance(value, dict):
            yield from flatten_config(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def list_targets(node: Any) -> list[str]:
    """Return every `_target_` in `node`, at any depth."""
    if isinstance(node, dict):
        return ([str(node["_target_"])] if node.get("_target_") else []) + list_targets(list(node.values()))
    if isinstance(node, list):
        return [target for item in node for target in list_targets(item)]
    return []


def list_strings(node: Any) -> list[str]:
    """Return every string value in `node`, at any depth."""
    if isinstance(node, dict | list):
        return [text for item in (node.values() if isinstance(node, dict) else node) for text in list_strings(item)]
    return [node] if isinstance(node, str) else []
