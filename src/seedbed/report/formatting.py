"""Format numbers, metric names and lists as plain text, for reports and messages."""

from collections.abc import Sequence
from math import floor, log10

METRIC_NAMES = {"r2": "R²", "macro_f1": "macro F1", "smape": "sMAPE", "pinball": "pinball loss"}
METRIC_NAMES |= {name: name.upper() for name in ("rmse", "mse", "mae", "mase", "wape", "auroc")}
MAX_LIST_LENGTH = 4


def format_number(value: float | None, magnitude: float | None = None, sign: str = "") -> str:
    """Format `value` with the decimals that give `magnitude` (by default `value`) four significant digits.

    `sign` is the sign option of a format specification, such as "+".
    """
    if value is None:
        return "-"
    magnitude = abs(magnitude or value) or 1.0
    if not 1e-4 <= magnitude < 1e9 or abs(value) >= 1e9:
        return f"{value:{sign}.3g}"
    return f"{value:{sign}z,.{max(3 - floor(log10(magnitude)), 0)}f}"


def format_metric_name(metric: str) -> str:
    """Return the display name of `metric`, such as "macro F1" for macro_f1."""
    return METRIC_NAMES.get(metric) or metric.replace("_", " ").replace("rmse", "RMSE")


def format_list(names: Sequence[str]) -> str:
    """Join `names` as "a, b and c". A list of more than MAX_LIST_LENGTH names is truncated."""
    if len(names) > MAX_LIST_LENGTH:
        names = [*names[: MAX_LIST_LENGTH - 1], f"{len(names) - MAX_LIST_LENGTH + 1} more"]
    if len(names) == 1:
        return names[0]
    if any(" and " in name for name in names):
        return f"{'; '.join(names[:-1])}; and {names[-1]}"
    return f"{', '.join(names[:-1])} and {names[-1]}"


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by the singular or plural of `noun`."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
