"""Estimates that divide by a first stage, with intervals and p-values that hold however weak it is."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy import special

from orthostat.core.rows import TINY, Array
from orthostat.designs.instrument.equations import Equations
from orthostat.errors import listing, warn
from orthostat.inference.estimates import Estimates
from orthostat.inference.tidy import require_level
from orthostat.report.numbers import label

# Under this first-stage F, an estimate is said to be weakly identified.
WEAK = 10
# From this one on, the usual interval is given. However confounded the treatment, 95% intervals then cover over 93%.
STRONG = 200

Intervals = list[tuple[float, float]]


def _plain(estimates: Estimates) -> dict:
    return {field.name: getattr(estimates, field.name) for field in fields(Estimates)}


@dataclass(frozen=True, eq=False, kw_only=True)
class Ratios(Estimates):
    """k linear functions of the equations' coefficients. `functionals` is k by p.

    A value is tested with the variance that the estimate would have if that value were true. For an average or a
    group's effect with one instrument, that is Anderson and Rubin's test.
    """

    equations: Equations
    functionals: Array

    @classmethod
    def solve(cls, equations: Equations, index: pd.Index) -> Self:
        return cls(**_plain(equations.estimates(index)), equations=equations, functionals=np.eye(len(index)))

    def _with(self, estimates: Estimates, functionals: Array) -> Self:
        return type(self)(**_plain(estimates), equations=self.equations, functionals=functionals)

    def combine(self, matrix: Array, index: pd.Index) -> Self:
        return self._with(Estimates(**_plain(self)).combine(matrix, index), matrix @ self.functionals)

    def take(self, positions: Array, index: pd.Index) -> Self:
        return self._with(Estimates(**_plain(self)).take(positions, index), self.functionals[positions])

    @cached_property
    def _spreads(self) -> Array:
        """k by 2 by 2, as in `Equations.spread`, with anything that was since added to the variances."""
        spreads = np.full((len(self.index), 2, 2), np.nan)
        for j in np.flatnonzero(np.isfinite(self.estimate)):
            spreads[j] = self.equations.spread(self.functionals[j])
        spreads[:, 0, 0] = np.maximum(spreads[:, 0, 0], self.std_error**2)
        return spreads

    @property
    def strength(self) -> Array:
        """The F statistic of the first stage that each estimate divides by."""
        with np.errstate(divide="ignore"):
            return 1 / self._spreads[:, 1, 1]

    def error_at(self, value: float) -> Array:
        """The standard errors if the truth were this value."""
        gap = value - self.estimate
        variance = self._spreads[:, 0, 0] - 2 * gap * self._spreads[:, 0, 1] + gap**2 * self._spreads[:, 1, 1]
        return np.sqrt(np.maximum(variance, 0))

    @property
    def statistic(self) -> Array:
        return self.estimate / (np.where(self.strength < STRONG, self.error_at(0), self.std_error) + TINY)

    def accepted(self, j: int, critical: float) -> Intervals:
        """The values that are within `critical` standard errors of estimate j: those at a distance d with

        d^2 <= critical^2 (V_00 - 2 d V_01 + d^2 V_11).
        """
        (constant, slope), (_, square) = critical**2 * self._spreads[j]
        leading = 1 - square
        discriminant = slope**2 + leading * constant
        if discriminant < 0:
            return [(-np.inf, np.inf)]
        low, high = np.sort(self.estimate[j] + (np.array([-1, 1]) * np.sqrt(discriminant) - slope) / leading)
        return [(low, high)] if leading > 0 else [(-np.inf, low), (high, np.inf)]

    def _guarded(self, level: float) -> float:
        """The pointwise level for a band that uses no correlations, which a weak first stage makes unreliable.

        It is the lesser of Scheffe's and Sidak's.
        """
        require_level(level)
        scheffe = special.chdtr(1, special.chdtri(np.linalg.matrix_rank(self.functionals), 1 - level))
        return float(min(scheffe, level ** (1 / len(self.index))))

    def tidy(self, level: float = 0.95, joint: bool = False) -> pd.DataFrame:
        """A set in two pieces is shown as the interval that holds both. Several rows also get their `first_stage_f`."""
        if joint and (self.strength < WEAK).any():
            return self.tidy(self._guarded(level))
        table = super().tidy(level, joint)
        critical = ((table["conf_high"] - table["estimate"]) / table["std_error"]).to_numpy()
        tested = table[["p_value", "conf_low", "conf_high"]].to_numpy(copy=True)
        p_values = 2 * special.stdtr(table["df"].to_numpy(), -np.abs(self.statistic))
        for j in np.flatnonzero((self.strength < STRONG) & np.isfinite(critical)).tolist():
            intervals = self.accepted(j, critical[j])
            tested[j] = p_values[j], intervals[0][0], intervals[-1][1]
        table[["p_value", "conf_low", "conf_high"]] = tested
        if len(self.equations.basis) == 1:
            return table
        if len(weak := self.index[self.strength < WEAK]):
            warn(
                f"The instrument is weak for {listing(map(label, weak))} (first-stage F under {WEAK}). "
                "The intervals and p-values allow for that; the estimates and standard errors there mean little."
            )
        return table.assign(first_stage_f=np.where(np.isinf(self.strength), np.nan, self.strength))
