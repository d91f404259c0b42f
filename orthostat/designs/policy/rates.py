"""The rate diagnostics of a rule, whose linear loss has the slow rate of Theorem 2."""

from dataclasses import dataclass

import numpy as np

from orthostat.diagnostics.rates import BOUND, Rates
from orthostat.targets.complexity import Complexity


@dataclass(frozen=True, eq=False, repr=False)
class PolicyRates(Rates):
    """`estimation_error` and `rmse` are both a bound on the rule's regret within its class."""

    _dimension: float
    _noise: float
    slow_rate = True
    error_basis = BOUND
    error_meaning = "regret within the class (Theorems 2, 4)"

    @property
    def complexity(self) -> Complexity:
        radius = np.sqrt(self._dimension / len(self.fit.rows.held))
        return Complexity(self._dimension, self._dimension, "VC dimension", radius)

    @property
    def _errors(self) -> tuple[float, float]:
        regret = self.complexity.radius * self._noise
        return regret, regret

    @property
    def oracle_exponent(self) -> float:
        return min(0.5, 1 / max(self.p2, 1e-9))

    @property
    def p1_limits(self) -> dict[str, float]:
        return {"Theorem 7": max(2, 2 * self.p2 - 2)}
