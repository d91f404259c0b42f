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
    "r_squared": "R²",
}
HEADINGS |= {
    "conf_low": "95% low",
    "conf_high": "95% high",
    "robustness_value_ci": "Robustness value (interval)",
    "p1": "p1",
}
IN_UNITS = ("estimate", "std_error", "conf_low", "conf_high", "debiased", "bound_low", "bound_high", "least", "most")
BLANK = "–"


def number(value: float, std_error: float | None = None) -> str:
    """Two digits of the standard error, or three of the value."""
    if np.isnan(value):
        return BLANK
    if np.isinf(value):
        return "∞" if value > 0 else "-∞"
    usable = std_error is not None and 1e-12 * abs(value) < std_error < np.inf
    if not usable and value == round(value) and abs(value) < 1e12:
        return f"{value:z,.0f}"
    leading = int(np.floor(np.log10(std_error if usable and std_error else abs(value))))
    decimals = max((1 if usable else 2) - leading, 0)
    return f"{value:z.2e}" if decimals > 7 or abs(value) >= 1e12 else f"{value:z,.{decimals}f}"


def p_value(value: float) -> str:
    return BLANK if np.isnan(value) else "<0.001" if value < 0.001 else f"{value:.3f}"


def p_phrase(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.3f}"


def with_interval(row: pd.Series) -> str:
    estimate, low, high = (number(row[name], row["std_error"]) for name in ("estimate", "conf_low", "conf_high"))
    return f"{estimate} (95% interval {low} to {high})"


def label(key: Any) -> str:
    return ", ".join(map(label, key)) if isinstance(key, tuple) else f"{key:g}" if isinstance(key, float) else str(key)


def heading(name: Any) -> str:
    return HEADINGS.get(name, str(name or "").replace("_", " ").capitalize())


def _cell(name: str, value: Any, std_error: float | None) -> str:
    if isinstance(value, str | bool):
        return str(value)
    return p_value(value) if name.startswith("p_") else number(float(value), std_error if name in IN_UNITS else None)


def cells(table: pd.DataFrame, pad: tuple[str, str] = (" ", " ")) -> pd.DataFrame:
    """The table as text. Numbers are padded on the right, with a digit's and a point's width, to align their points."""
    errors = table.get("std_error", [None] * len(table))
    columns = {}
    for name, values in table.items():
        texts = [_cell(str(name), value, error) for value, error in zip(values, errors)]
        if pd.api.types.is_numeric_dtype(values):
            decimals = [len(text.partition(".")[2]) for text in texts]
            most = max(decimals, default=0)
            texts = [
                text + pad[1] * bool(most and not own) + pad[0] * (most - own) for text, own in zip(texts, decimals)
            ]
        columns[heading(name)] = texts
    return pd.DataFrame(columns, pd.Index(map(label, table.index), dtype=object))
