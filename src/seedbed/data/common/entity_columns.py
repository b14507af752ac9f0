"""Whether a column with repeated values identifies an entity, such as a patient, or is an ordinary category.

A patient with an individual offset and a postcode with a strong effect have the same statistics. So the column's
name decides where it is informative, and otherwise a target or features that are constant within each value.
"""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from seedbed.data.common.column_statistics import (
    Targets,
    compute_intraclass_correlation,
    compute_target_agreement,
    factorize_column,
    is_smooth_effect,
)

ID_WORDS = {"id", "uuid", "guid", "no", "nr", "num", "number", "key", "code", "name", "hash", "ref", "idx", "index"}
ENTITY_WORDS = set(
    """
    patient subject subj participant person individual respondent volunteer user customer client member account
    household family student pupil child employee worker speaker writer author driver player athlete donor animal
    mouse rat specimen device machine engine session visitor case trial recording encounter admission
    mrn pid uid ssn email paciente cliente usuario kunde nutzer proband utilisateur sujet
    """.split()  # noqa: SIM905
)
CATEGORY_WORDS = set(
    """
    shop store branch outlet market postcode postal zip zipcode plz city town village district county state province
    region country neighborhood neighborhood borough location zone station airport route product item sku article
    brand make model category cat class type kind genre segment department sector industry occupation job
    language currency channel campaign supplier vendor carrier
    """.split()  # noqa: SIM905
)
MIN_LEVEL_COUNT = 10  # fewer values cannot be split by value
MIN_HIGH_CARDINALITY = 20
MAX_LEVEL_FRACTION = 0.25
MAX_P_VALUE = 1e-4
MAX_COMPARED_FEATURES = 32


@dataclass
class EntityFinding:
    """What to do about `column`: split by it, ask the user, or keep it as a feature and report it."""

    column: str
    action: Literal["group", "ask", "note"]
    reason: str
    level_count: int


def split_words(name: str) -> list[str]:
    """Return the lower-case words of the column `name`, in snake case, camel case or with spaces."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def classify_name(name: str) -> Literal["entity", "category", "id", "unknown"]:
    """Return what the column `name` suggests. patient_no is an entity, patient_age unknown, and store_id a category."""
    words = split_words(name) or [""]
    is_id = words[-1] in ("id", "uuid", "guid")
    while len(words) > 1 and words[-1] in ID_WORDS:
        words.pop()
    stems = {words[-1], words[-1].removesuffix("id")}
    if stems & ENTITY_WORDS:
        return "entity"
    if stems & CATEGORY_WORDS:
        return "category"
    return "id" if is_id else "unknown"


def get_present_mask(values: np.ndarray) -> np.ndarray:
    """Return which of `values`, text or numbers, are not missing."""
    return values != "" if values.dtype == object else ~np.isnan(values)


def is_label_like(values: np.ndarray) -> bool:
    """Return whether `values` are text or integers."""
    return values.dtype == object or not np.any(values[~np.isnan(values)] % 1)


def is_category_code(name: str, values: np.ndarray, scores: np.ndarray) -> bool:
    """Return whether the column `name` is named like a category, and its numeric `values` affect `scores` unordered."""
    if classify_name(name) != "category" or not is_label_like(values):
        return False
    codes = factorize_column(values)
    if codes.max() < MIN_HIGH_CARDINALITY or is_smooth_effect(codes, scores):
        return False
    return compute_intraclass_correlation(codes, scores)[1] < MAX_P_VALUE


def inspect_column(
    name: str, values: np.ndarray, targets: Targets, features: dict[str, np.ndarray]
) -> EntityFinding | None:
    """Return the finding on the column `name` with `values`, or None. `features` are standardized numeric columns."""
    is_present = get_present_mask(values)
    level_count, row_count = len(pd.unique(values[is_present])), int(is_present.sum())
    if not 3 <= level_count < row_count:
        return None
    has_labels = is_label_like(values)
    name_type = classify_name(name) if has_labels else "unknown"
    if level_count < MIN_LEVEL_COUNT and name_type != "entity":
        return None
    codes, targets = factorize_column(values[is_present]), targets.select_rows(is_present)
    correlation, p_value = compute_intraclass_correlation(codes, targets.scores)
    is_dependent = p_value < MAX_P_VALUE and correlation > 0.05 and row_count - level_count >= MIN_LEVEL_COUNT

    def create_finding(action: Literal["group", "ask", "note"], reason: str) -> EntityFinding:
        return EntityFinding(
            name, action, f"'{name}' has {level_count:,} values in {row_count:,} rows, {reason}", level_count
        )

    if name_type == "entity" and level_count >= MIN_LEVEL_COUNT:
        return create_finding("group", "and is named like an entity")
    if not is_dependent:
        return None
    similarity_reason = f"rows that share one have similar targets (intraclass correlation {correlation:.2f})"
    if name_type == "entity":
        return create_finding("ask", f"and {similarity_reason}")
    if name_type == "id" and level_count >= MIN_HIGH_CARDINALITY:
        return create_finding("group", f"is named like an ID, and {similarity_reason}")
    is_dominated = np.bincount(codes).max() > MAX_LEVEL_FRACTION * row_count  # as by the zeros of an amount
    if values.dtype != object and (is_dominated or is_smooth_effect(codes, targets.scores)):
        return None
    agreement = compute_target_agreement(codes, targets.codes)
    if agreement >= 0.95:
        constant_reason = "and rows that share one have the same target"
        if targets.are_classes and level_count < 2 * len(np.unique(targets.codes)):
            return None  # the target under another name, which is reported as such
        if name_type == "category":
            return create_finding("ask", constant_reason) if level_count >= MIN_HIGH_CARDINALITY else None
        return create_finding("group" if level_count >= MIN_HIGH_CARDINALITY else "ask", constant_reason)
    if name_type == "category" or not has_labels or level_count < MIN_HIGH_CARDINALITY:
        return None
    if agreement >= 0.5 and correlation >= 0.5:
        return create_finding("ask", f"and {similarity_reason}")
    others = [column[is_present] for other, column in list(features.items())[:MAX_COMPARED_FEATURES] if other != name]
    if len(others) >= 2:
        scores = np.column_stack(others)
        is_quantity = values.dtype != object and is_smooth_effect(codes, scores)
        if not is_quantity and compute_intraclass_correlation(codes, scores)[0] >= 0.5:
            return create_finding("ask", f"the other features identify each, and {similarity_reason}")
    return create_finding("note", f"and {similarity_reason}") if correlation >= 0.2 else None
