"""Read a linear combination of arms, such as `(cash + voucher) / 2 - control`."""

import re
from collections.abc import Mapping
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from orthostat.core.rows import Array
from orthostat.data.treatment import Treatment
from orthostat.errors import OrthostatError, listing

Combination: TypeAlias = str | Mapping[Any, float]
NUMBER = r"(\d+\.?\d*|\.\d+)"
# A label ends where an operator, a bracket or the end follows.
END = r"(?=\s*([-+/)]|$))"


class _Reader:
    """Each method takes what it names off the front of `rest`, and gives the weight of each arm.

    Labels may be numbers, so a number is a multiplier only before `*` or after `/`.
    """

    def __init__(self, text: str, treatment: Treatment) -> None:
        assert treatment.arms is not None
        self.text = self.rest = text
        self.name = treatment.name
        self.labels = list(map(str, treatment.arms))

    def _take(self, pattern: str) -> re.Match[str] | None:
        found = re.match(rf"\s*(?:{pattern})", self.rest)
        if found:
            self.rest = self.rest[found.end() :]
        return found

    def _stuck(self) -> OrthostatError:
        where = repr(self.rest.strip()) if self.rest.strip() else "its end"
        return OrthostatError(
            f"The contrast {self.text!r} cannot be read at {where}. The arms of {self.name!r} are "
            f"{listing(self.labels, 12)}. Join them with + and -, and put any multiplier first, as in `0.5 * arm`."
        )

    def whole(self) -> Array:
        weights = self._sum()
        if self.rest.strip():
            raise self._stuck()
        return weights

    def _sum(self) -> Array:
        weights = self._term()
        while sign := self._take("([-+])"):
            weights = weights + (1 if sign[1] == "+" else -1) * self._term()
        return weights

    def _term(self) -> Array:
        weights = self._operand()
        while divisor := self._take(rf"/\s*{NUMBER}"):
            weights = weights / (float(divisor[1]) or np.nan)
        return weights

    def _operand(self) -> Array:
        # The longest first, since a label may hold operators and other labels.
        for label in sorted(self.labels, key=len, reverse=True):
            if self._take(rf"""([`'"]?){re.escape(label)}\1{END}(?!\s*/\s*[\d.]+\s*\*)"""):
                return np.eye(len(self.labels))[self.labels.index(label)]
        if multiplier := self._take(rf"{NUMBER}(?:\s*/\s*{NUMBER})?\s*\*"):
            return float(multiplier[1]) / (float(multiplier[2] or 1) or np.nan) * self._operand()
        if self._take("-"):
            return -self._operand()
        if self._take(r"\("):
            weights = self._sum()
            if self._take(r"\)"):
                return weights
        raise self._stuck()


def arm_weights(combination: Combination, treatment: Treatment) -> Array:
    """The weight of each arm's effect, (arms - 1,). The baseline's effect is zero, so its weight plays no part."""
    if treatment.arms is None:
        raise OrthostatError(f"{treatment.name!r} is read as a dose, which has no arms. Write C({treatment.name}).")
    if isinstance(combination, str):
        weights = _Reader(combination, treatment).whole()
    elif isinstance(combination, Mapping) and all(isinstance(weight, Real) for weight in combination.values()):
        weights = np.array([weight or 0.0 for weight in treatment.per_arm("contrast", combination)])
    else:
        raise OrthostatError(f'A contrast is text such as "b - a", or a dict of numbers by arm, not {combination!r}.')
    if not np.isfinite(weights).all() or not weights[1:].any():
        raise OrthostatError(f"The contrast {combination!r} needs finite weights, and an arm other than the baseline.")
    return weights[1:]


def written(combination: Combination) -> str:
    """Its name in a table."""
    if isinstance(combination, str):
        return combination.strip()
    return " + ".join(f"{weight:g} * {arm}" for arm, weight in combination.items()).replace("+ -", "- ")
