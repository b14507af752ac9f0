"""The calendar fields of a date column (hour, weekday, day of the month, month), and their effects on the target."""

import numpy as np
import torch
from torch import Tensor

from seedbed.data.common.column_statistics import (
    compute_intraclass_correlation,
    compute_level_means,
    factorize_column,
    fit_additive_effects,
    subtract_level_means,
)

CALENDAR_SIZES = {"hour": 24, "weekday": 7, "day": 31, "month": 12}
MAX_P_VALUE = 1e-3
EPOCH_DAY = 719_468  # days from 1 March of the year 0 to 1970; adding it keeps every dividend positive


def compute_calendar_codes(days: Tensor, field: str) -> Tensor:
    """Return the calendar `field` of `days` since 1970, counted from 0 (Monday for a weekday), or -1 for NaN."""
    hours = (torch.where(days.isnan(), 0.0, days) * 86_400).round().long().add(EPOCH_DAY * 86_400) // 3600
    codes = hours if field == "hour" else hours // 24 + 2
    if field in ("day", "month"):
        # Hinnant's civil_from_days, in eras of 400 years whose years begin in March.
        day_of_era = hours // 24 % 146_097
        year = (day_of_era - day_of_era // 1460 + day_of_era // 36_524 - day_of_era // 146_096) // 365
        day_of_year = day_of_era - (365 * year + year // 4 - year // 100)
        month = (5 * day_of_year + 2) // 153
        codes = month + 2 if field == "month" else day_of_year - (153 * month + 2) // 5
    return torch.where(days.isnan(), -1, codes % CALENDAR_SIZES[field])


def compute_field_codes(days: np.ndarray) -> dict[str, np.ndarray]:
    """Return the codes of `days` (rows,) for every calendar field, and for "hour_of_week"."""
    codes = {field: compute_calendar_codes(torch.tensor(days), field).numpy() for field in CALENDAR_SIZES}
    return codes | {"hour_of_week": 24 * codes["weekday"] + codes["hour"]}


def select_calendar_fields(days: np.ndarray, residuals: np.ndarray) -> list[str]:
    """Return the calendar fields of `days` that have a significant effect on `residuals` (rows, columns)."""
    days, residuals = days[~np.isnan(days)], residuals[~np.isnan(days)]
    if not len(days):
        return []
    # Rows of the same hour, as in a panel, are not independent observations.
    _, first_rows, hours = np.unique(np.floor(24 * days + 1e-4), return_index=True, return_inverse=True)
    days, residuals = days[first_rows], compute_level_means(hours, residuals)
    codes = compute_field_codes(days)
    months = factorize_column(np.floor(days).astype("datetime64[D]").astype("datetime64[M]").astype(float))
    monthly_means = compute_level_means(months, residuals)
    # A drifting mean would mask short cycles, and would be mistaken for an effect of the month.
    deviations = residuals - monthly_means[months] if len(days) > 5 * len(monthly_means) else residuals

    def is_significant(levels: np.ndarray, y: np.ndarray) -> bool:
        return compute_intraclass_correlation(levels, y)[1] < MAX_P_VALUE

    fields = []
    for field in ("hour", "weekday", "day") if len(monthly_means) >= 6 else ("hour", "weekday"):
        if is_significant(codes[field], deviations):
            fields.append(field)
            deviations = subtract_level_means(codes[field], deviations)
    if np.ptp(codes["hour"]) and is_significant(codes["hour_of_week"], deviations):
        fields = list(dict.fromkeys(["hour", "weekday", *fields]))
    if len(monthly_means) >= 24:  # a yearly season needs two cycles
        month_of_year = compute_level_means(months, codes["month"][:, None].astype(float))[:, 0].round().astype(int)
        changes = np.diff(monthly_means, axis=0)
        if is_significant(month_of_year[1:], changes) or is_significant(month_of_year, monthly_means):
            fields.append("month")
    return fields


def remove_calendar_effects(days: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Return `residuals` (rows, columns) without the significant effects of the calendar fields of `days`."""
    fields = select_calendar_fields(days, residuals)
    if "hour" in fields and "weekday" in fields:
        fields.append("hour_of_week")
    codes = compute_field_codes(days) if fields else {}
    return fit_additive_effects([codes[field] for field in fields], residuals)[0]
