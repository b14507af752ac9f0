"""The first constructor argument of every model."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Spec:
    """The input and output sizes of a model, derived from the data and the task.

    Args:
        shape: the shape of one example: (channels, height, width), (time, channels) or (features,).
        outputs: the number of output values per example.
        target_shape: the shape of a field or sequence target. A model may return (batch, *target_shape).
        continuous: the number of leading continuous features of a table. The remaining features are 0 or 1.
    """

    shape: tuple[int, ...]
    outputs: int
    target_shape: tuple[int, ...] = ()
    continuous: int | None = None

    def as_sequence(self) -> tuple[int, int]:
        """Return (time, channels), or raise ValueError if the examples are not sequences."""
        if len(self.shape) != 2:
            raise ValueError(f"expected sequences of shape (time, channels), got examples of shape {self.shape}")
        return self.shape[0], self.shape[1]
