"""Refuse a panel's identifier as a modifier. In fixest and reghdfe, what follows the bar is absorbed."""

import pandas as pd

from orthostat.data.formula import ALIAS
from orthostat.data.roles import Roles
from orthostat.data.treatment import FIRST_ROWS
from orthostat.designs.fixed_effects.panel import says_time, words
from orthostat.errors import OrthostatError

UNIT_WORDS = {"i", "id", "nr", "fips", "code", "unit", "firm", "person", "worker", "state", "county", "country"}
FEWEST_UNITS = 10
# More consecutive whole numbers than this are not ages, grades or scores.
SERIAL_NUMBERS = 120


def _names_units(name: str, column: pd.Series, clusters: tuple[str, ...]) -> bool:
    """Whether the values repeat, and are labels or serial numbers and not quantities."""
    numeric = pd.api.types.is_numeric_dtype(column)
    if says_time(name, column) or (numeric and (column.iloc[:FIRST_ROWS].astype(float) % 1 > 0).any()):
        return False
    levels = column.nunique()
    if not FEWEST_UNITS <= levels <= len(column) / 1.5:
        return False
    if not numeric or name in clusters or not UNIT_WORDS.isdisjoint(words(name)[-1:]):
        return True
    return levels > SERIAL_NUMBERS and float(column.max()) - float(column.min()) < 2 * levels


def _index_rows(unit: pd.Series, time: pd.Series) -> bool:
    """Whether each pair occurs at most once, and a good part of them do."""
    cells = unit.nunique() * time.nunique()
    return len(unit) <= cells <= 4 * len(unit) and not pd.concat([unit, time], axis=1).dropna().duplicated().any()


def refuse_identifiers(roles: Roles, frame: pd.DataFrame) -> None:
    plain = [roles.modifiers.spelled(term) for term in roles.modifiers.terms if ALIAS.fullmatch(str(term))]
    for unit in (name for name in plain if _names_units(name, frame[name], roles.cluster)):
        dated = [name for name, column in frame.items() if says_time(str(name), column.iloc[:1])]
        for time in dict.fromkeys(name for name in [*plain, *dated] if name != unit):
            if frame[time].ndim == 1 and _index_rows(frame[unit], frame[time]):
                kept = f"I({unit})" if pd.api.types.is_numeric_dtype(frame[unit]) else f"C({unit})"
                raise OrthostatError(
                    f"{unit!r} identifies the units of a panel, with {time!r} its periods, but terms after the first "
                    f'bar are effect modifiers and not fixed effects. Take them out of the formula and use absorb="'
                    f'{unit} + {time}". If the effect really is to vary with {unit!r}, write {kept}.'
                )
