"""Split a formula with several outcomes into one for each."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from orthostat.data.formula import TOKEN, parse

# Names in backticks and strings are passed over whole.
PUNCTUATION = re.compile(r"""`[^`]*` | "[^"]*" | '[^']*' | [()\[\]{}+~]""", re.VERBOSE)


def split_outcomes(formula: str) -> tuple[list[str], str]:
    """The terms that `+` joins before the `~`, as they were typed, and the text after it."""
    outcomes = []
    depth = 0
    start = 0
    for mark in PUNCTUATION.finditer(formula if isinstance(formula, str) else ""):
        depth += (mark[0] in "([{") - (mark[0] in ")]}")
        if depth == 0 and mark[0] in "+~":
            outcomes.append(formula[start : mark.start()].strip())
            start = mark.end()
            if mark[0] == "~":
                return list(dict.fromkeys(filter(None, outcomes))), formula[start:].strip()
    return [], formula


def _with_dot_lacking(text: str, columns: Sequence[str]) -> str:
    dot = " - ".join([".", *(f"`{name}`" for name in columns)])
    return TOKEN.sub(lambda token: f"({dot})" if token[0] == "." and columns else token[0], text)


def single_formulas(formula: str, columns: Sequence[str], scope: Mapping[str, Any]) -> dict[str, str]:
    """By each outcome's label, the formula for it alone. A dot leaves out the other outcomes, which are no controls."""
    typed, right_side = split_outcomes(formula)
    parts = {outcome: parse(f"{outcome} ~ 1", columns, (), scope)[0] for outcome in typed}
    variables = dict.fromkeys(name for part in parts.values() for name in part.variables)
    formulas = {}
    for outcome, part in parts.items():
        part.require_one_outcome()
        others = [name for name in variables if name not in part.variables]
        formulas[part.label] = f"{outcome} ~ {_with_dot_lacking(right_side, others)}"
    return formulas
