"""The one place where numbers become text. Precision follows the standard error."""

from typing import Any

import numpy as np
import pandas as pd

HEADINGS = {
    "std_error": "Std. error",
    "p_value": "p-value",
    "p_adjusted": "Adjusted p",
    "rmse": "RMSE",
    "df": "df",
    "df_num": "Restrictions",
    "first_stage_f": "First-stage F",
    "r_squared": "R²",
    "conf_low": "95% low",
    "conf_high": "95% high",
    "robustness_value_ci": "Robustness value (interval)",
    "p1": "p1",
}
# Columns in the units of the estimate, which share its precision.
IN_UNITS = ("estimate", "std_error", "conf_low", "conf_high", "debiased", "bound_low", "bound_high", "least", "most")
BLANK = "–"
MOST_DECIMALS = 7
SCIENTIFIC_FROM = 1e12
SMALLEST_P = 0.001


def _decimals(size: float, digits: int) -> int:
    """The decimal places that show this many significant digits of a positive number."""
    leading_place = int(np.floor(np.log10(size)))
    return max(digits - 1 - leading_place, 0)


def number(value: float, std_error: float | None = None) -> str:
    """Two digits of the standard error, or three of the value."""
    if np.isnan(value):
        return BLANK
    if np.isinf(value):
        return "∞" if value > 0 else "-∞"
    # A standard error that is only rounding says nothing about precision.
    if std_error is not None and 1e-12 * abs(value) < std_error < np.inf:
        decimals = _decimals(std_error, digits=2)
    elif value == round(value):
        decimals = 0
    else:
        decimals = _decimals(abs(value), digits=3)
    if decimals > MOST_DECIMALS or abs(value) >= SCIENTIFIC_FROM:
        return f"{value:z.2e}"
    return f"{value:z,.{decimals}f}"


def p_value(value: float) -> str:
    if np.isnan(value):
        return BLANK
    if value < SMALLEST_P:
        return f"<{SMALLEST_P}"
    return f"{value:.3f}"


def p_phrase(value: float) -> str:
    return f"p < {SMALLEST_P}" if value < SMALLEST_P else f"p = {value:.3f}"


def with_interval(row: pd.Series) -> str:
    estimate, low, high = (number(row[name], row["std_error"]) for name in ("estimate", "conf_low", "conf_high"))
    return f"{estimate} (95% interval {low} to {high})"


def label(key: Any) -> str:
    if isinstance(key, tuple):
        return ", ".join(map(label, key))
    if isinstance(key, float):
        return f"{key:g}"
    return str(key.date() if isinstance(key, pd.Timestamp) and key == key.normalize() else key)


def heading(name: Any) -> str:
    return HEADINGS.get(name, str(name or "").replace("_", " ").capitalize())


def _cell(name: str, value: Any, std_error: float | None) -> str:
    if isinstance(value, str | bool):
        return str(value)
    if name.startswith("p_"):
        return p_value(value)
    return number(float(value), std_error if name in IN_UNITS else None)


def _aligned(texts: list[str], digit_space: str, point_space: str) -> list[str]:
    """Pad numbers on the right, so that their points line up when the column is set flush right."""
    decimals = [len(text.partition(".")[2]) for text in texts]
    most = max(decimals, default=0)
    padded = []
    for text, own in zip(texts, decimals):
        lacks_point = own == 0 and most > 0
        point = point_space if lacks_point else ""
        padded.append(text + point + digit_space * (most - own))
    return padded


def cells(table: pd.DataFrame, pad: tuple[str, str] = (" ", " ")) -> pd.DataFrame:
    """The table as text. `pad` holds a space as wide as a digit, and one as wide as a point."""
    errors = table.get("std_error", [None] * len(table))
    columns = {}
    for name, values in table.items():
        texts = [_cell(str(name), value, error) for value, error in zip(values, errors)]
        if pd.api.types.is_numeric_dtype(values):
            texts = _aligned(texts, *pad)
        columns[heading(name)] = texts
    return pd.DataFrame(columns, pd.Index(map(label, table.index), dtype=object))
