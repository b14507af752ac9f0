"""Parsing the text of a column's cells as numbers, booleans or IDs."""

import re
import unicodedata
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

_NA = ["", "NA", "N/A", "NaN", "-NaN", "<NA>", "#N/A", "#NA", "Null", "None", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!"]
NA_SPELLINGS = [convert(word) for word in _NA for convert in (str, str.lower, str.upper)]
BOOLEAN_VALUES = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
TOTAL_PATTERN = (
    r"(?i)(?:^|[^a-z])(?:(?:sub)?total[eist]?|totaal|sum|summe|somme|suma|gesamt\w*|\w*ergebnis|average|mean|all"
    r"|итого|合计|合計)(?:[^a-z]|$)"
)
MAX_FOOTER_ROWS = 10
_UNIT_SYMBOL = (
    r"(?:US|AU?|CA?|NZ|HK|R|S)?\$|[€£¥₹₩₽₺₪฿₫₱₦%]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|BRL|kr\.?|zł|Kč"
)
_SPACE = "[ \u00a0\u202f]*"

# Patterns by decimal mark. Indian notation groups the digits in pairs above the thousands.
_THOUSANDS_SEPARATOR = {".": "[, '’\u00a0\u202f]", ",": "[. '’\u00a0\u202f]"}
_INTEGER = {
    ".": rf"\d+|[1-9]\d{{0,2}}(?:{_THOUSANDS_SEPARATOR['.']}\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}}",
    ",": rf"\d+|[1-9]\d{{0,2}}(?:{_THOUSANDS_SEPARATOR[',']}\d{{3}})+",
}
_NUMBER = {
    mark: rf"[-+−]?(?:(?:{integer})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?" for mark, integer in _INTEGER.items()
}


def normalize_column_name(name: str) -> str:
    """Return `name` in a form that ignores case, surrounding spaces and Unicode variants."""
    return unicodedata.normalize("NFKC", str(name)).strip().casefold()


def get_natural_sort_key(name: str) -> tuple[list[str | int], str]:
    """Return a sort key for `name` that puts store2 before store10."""
    runs = re.split(r"(\d+)", name)  # alternating non-digits and digits
    return [int(run) if i % 2 else run for i, run in enumerate(runs)], name


def to_text(cells: pd.Series) -> pd.Series:
    """Return `cells` as stripped strings, with "" for missing ones."""
    return cells.astype("str").fillna("").str.strip()


def normalize_ids(cells: pd.Series) -> pd.Series:
    """Return `cells` as strings that are equal for 7, 7.0 and "7", and for all encodings of accents and spaces."""
    text = to_text(cells).str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)
    if text.str.isascii().all():
        return text
    return text.str.normalize("NFC").str.replace("\u00a0", " ")


def strip_unit_symbols(text: pd.Series) -> tuple[pd.Series, list[str]]:
    """Return `text` without currency and percent symbols, and those symbols. ($5) becomes -5, and 5% becomes 5."""
    if not text.str.contains(r"[^-+\d.,eE]").any():
        return text, []
    if text.str.contains("[０-９]").any():
        text = text.str.normalize("NFKC")
    symbols, remaining = [], text[text.str.contains(_UNIT_SYMBOL)]
    while len(remaining):
        symbol = re.findall(_UNIT_SYMBOL, remaining.iloc[0])[0]
        symbols.append(symbol)
        remaining = remaining[~remaining.str.contains(symbol, regex=False)]
    if symbols:
        text = text.str.replace(rf"^({_UNIT_SYMBOL}){_SPACE}-$", "0", regex=True)  # zero in accounting format
        text = text.str.replace(rf"^([-+−(]?){_SPACE}(?:{_UNIT_SYMBOL}){_SPACE}(.)", r"\1\2", regex=True)
        text = text.str.replace(rf"(.){_SPACE}(?:{_UNIT_SYMBOL})(\)?)$", r"\1\2", regex=True)
    return text.str.replace(r"^\((.+)\)$", r"-\1", regex=True), symbols


def parse_plain_numbers(column: pd.Series) -> tuple[np.ndarray, bool] | None:
    """Return the numbers of the text `column` and whether any has a decimal point, by a fast path in Arrow.

    The result is None unless each cell is empty or an unambiguous number: not 007, 1.234 alone, or 1,5.
    """
    if not isinstance(column.dtype, pd.StringDtype):
        return None
    text = pa.array(column)
    text = pc.if_else(pc.equal(text, ""), None, text)
    try:
        text[:100].cast(pa.float64())  # a failing cast of the whole column is slow
        values = text.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None
    if np.isinf(values).any() or pc.any(pc.match_substring_regex(text, r"^0\d+$")).as_py():
        return None
    has_point = bool(pc.any(pc.match_substring(text, ".")).as_py())
    if has_point and not pc.any(pc.match_substring_regex(text[:1000], r"\.(?:\d?\d?|\d{4,})$|^-?0\.")).as_py():
        return None
    return values, has_point


def infer_decimal_mark(text: pd.Series) -> str | None:
    """Return the decimal mark that parses more cells of `text`, or None for a tie, as with 1,234."""
    sample = text[text.str.contains("[.,]")].head(10_000)
    if sample.empty:  # Arrow compiles a pattern on every call, which dominates the time for small tables
        return None
    sample, _ = strip_unit_symbols(sample)
    point_count, comma_count = (sample.str.fullmatch(_NUMBER[mark]).sum() for mark in ".,")
    return None if point_count == comma_count else "." if point_count > comma_count else ","


def parse_numbers(text: pd.Series, mark: str) -> np.ndarray:
    """Parse `text` with the decimal `mark`. Missing and non-numeric cells become NaN."""
    if mark == ".":
        with suppress(pa.ArrowInvalid):  # a clean column needs no patterns
            return _cast_to_float(text)
    lowercase = text.str.lower()
    if lowercase.dropna().isin([*BOOLEAN_VALUES, "0", "1"]).all():
        return lowercase.map(BOOLEAN_VALUES | {"0": 0.0, "1": 1.0}).to_numpy(float)
    text = text.where(text.str.fullmatch(_NUMBER[mark])).str.replace(_THOUSANDS_SEPARATOR[mark], "", regex=True)
    return _cast_to_float(text.str.replace(",", ".").str.replace("−", "-"))


def is_mostly_numeric(text: pd.Series) -> bool:
    """Return whether most cells of `text` are numbers, amounts or booleans, and none is an ID such as 007."""
    text = text.dropna()
    if text.drop_duplicates().str.fullmatch(r"0\d+").any():
        return False
    counts = text.iloc[:: len(text) // 10_000 + 1].value_counts()
    values, patterns = pd.Series(counts.index), ["true", "false"]
    if values.str.contains("[-0-9０-９]").any():  # the number patterns are slow to compile
        values, patterns = strip_unit_symbols(values)[0], [*_NUMBER.values(), *patterns]
    values = values.str.lower()
    numeric_count = counts[values.str.fullmatch("|".join(patterns)).to_numpy()].sum()
    return bool(2 * numeric_count > counts.sum() or values.isin(BOOLEAN_VALUES).all())


def find_non_data_rows(rows: pd.DataFrame, time_column: str, above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """Return which `rows`, whose `time_column` is invalid, are totals, a line of units, or a footer.

    `above` and `below` mark the rows that precede and follow all rows with a valid time.
    """
    is_total = rows.apply(lambda column: column.str.contains(TOTAL_PATTERN)).any(axis=1)
    has_number = rows.apply(lambda column: column.str.fullmatch(r"[-+]?[\d.,]*\d")).any(axis=1)
    time = rows[time_column]
    is_remark = time.str.contains("[A-Za-z]{4}") & ((rows != "").sum(axis=1) == 1)
    lacks_time = is_remark | ~time.str.contains(r"\d")
    is_in_footer = below & (below.sum() <= MAX_FOOTER_ROWS)
    return (is_total | (lacks_time & is_in_footer) | (lacks_time & above & ~has_number)).to_numpy()


def _cast_to_float(text: pd.Series) -> np.ndarray:
    return pa.array(text).cast(pa.float64()).to_numpy(zero_copy_only=False)
