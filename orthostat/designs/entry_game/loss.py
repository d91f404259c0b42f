"""A game of entry with incomplete information."""

from dataclasses import replace

import numpy as np

from orthostat.core.features import Problem
from orthostat.core.risk import LOGISTIC, Risk
from orthostat.core.rows import Rows
from orthostat.data.sample import Sample
from orthostat.fitting.crossfit import CrossFitter
from orthostat.fitting.loss import Loss
from orthostat.fitting.nuisance import TREATMENT, Nuisance


class Entry(Loss):
    """log(1 + e^u) - Y u + a (T - g) u, for u = psi(x) + delta g and the rival's chance of entry g(x, w).

    The last term is the correction of Eq. 69. In it a = delta L'(u), for the logistic function L, at a first fit.
    The outputs are psi and delta.
    """

    title = "debiased logistic"
    estimand = "the payoff from entry, in log odds, and the change in it if the rival enters"
    assumption = "payoff shocks are logistic, private and independent, and the data come from one equilibrium"
    constants = 1
    weighs = True
    corrected = True

    def __init__(self, rival: str) -> None:
        self.outputs = ("payoff", rival)
        self.rival = Nuisance("rival", "treatment", TREATMENT, LOGISTIC)
        self.nuisances = [self.rival]
        self.first_fit = Nuisance("first fit", "target", problem=self._plain_problem)

    def prepare(self, rows: Rows[Sample], crossfit: CrossFitter) -> Rows[Sample]:
        return crossfit(crossfit(rows, self.rival), self.first_fit)

    def _plain_problem(self, sample: Sample) -> Problem:
        return self.variant(corrected=False).problem(sample)

    def risk(self, sample: Sample) -> Risk:
        chance = self.rival(sample)
        loading = np.hstack([np.ones_like(chance), chance])
        risk = Risk(sample.y[:, None], sample.weight[:, None], LOGISTIC, loading)
        if not self.corrected:
            return risk
        first = self.first_fit(sample)
        sensitivity = first[:, 1:] * LOGISTIC.curvature(risk.index(first), risk.response)
        return replace(risk, linear=risk.weight * sensitivity * self.rival.residual(sample) * loading)

    @property
    def naive(self) -> Loss | None:
        return self.variant(corrected=False) if self.corrected else None
