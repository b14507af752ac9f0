"""Capabilities that a class declares in its own body, such as `stackable = True`."""


def is_declared(instance: object, name: str) -> bool:
    """Return whether the class of `instance` sets `name = True`. A subclass never inherits a capability."""
    return vars(instance if isinstance(instance, type) else type(instance)).get(name) is True
