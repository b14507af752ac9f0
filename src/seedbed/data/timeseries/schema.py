"""The roles of the columns of a forecasting table."""

from dataclasses import dataclass

TRAIN_FLAG_COLUMN = "<train flag>"
WIDE_TARGET_COLUMN = "<target>"


@dataclass(frozen=True, kw_only=True)
class ForecastSchema:
    """Column names by role, as in the config keys of `TimeSeries`. If `is_wide`, each of `targets` is a series."""

    targets: list[str]
    is_wide: bool
    series: list[str]
    past: list[str]
    future: list[str]
    static: list[str]

    @property
    def target_column(self) -> str:
        """The name of the target in `Panel.values`."""
        return WIDE_TARGET_COLUMN if self.is_wide else self.targets[0]

    @property
    def target_keys(self) -> dict[str, str]:
        """The target columns by their keys before stacking. A prefix lets a wide table use one as a covariate too."""
        prefix = WIDE_TARGET_COLUMN if self.is_wide else ""
        return {f"{prefix}{name}": name for name in self.targets}

    @property
    def covariates(self) -> list[str]:
        """The distinct past, future and static covariates."""
        return [name for name in dict.fromkeys(self.past + self.future + self.static) if name != self.target_column]
