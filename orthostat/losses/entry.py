"""A game of entry with incomplete information."""

from dataclasses import replace
from operator import attrgetter

import numpy as np

from orthostat.core.risk import LOGISTIC, Risk
from orthostat.core.rows import Rows
from orthostat.data.sample import Sample
from orthostat.fitting.crossfit import CrossFitter
from orthostat.fitting.learners import Nuisance
from orthostat.fitting.loss import Loss


class Entry(Loss):
    """The log loss of psi(x) + delta g(x, w), for the rival's chance of entry g, with the correction of Eq. 69."""

    estimand = "the payoff from entry, in log odds, and the change in it if the rival enters"
    assumption = "payoff shocks are logistic, private and independent, and the data come from one equilibrium"
    constants = 1
    weighs = True
    nuisances = (Nuisance("rival", "treatment", attrgetter("t"), LOGISTIC),)

    def __init__(self, rival: str, corrected: bool = True) -> None:
        self.outputs = ("payoff", rival)
        self.corrected, self.title = corrected, "debiased logistic" if corrected else "logistic (not orthogonal)"

    def prepare(self, rows: Rows[Sample], crossfit: CrossFitter) -> Rows[Sample]:
        rows = crossfit(rows, *self.nuisances)
        return crossfit(rows, Nuisance("first fit", "target", problem=self.naive.problem)) if self.naive else rows

    def risk(self, sample: Sample) -> Risk:
        rival, weight = sample.values["rival"], sample.weight[:, None]
        loading = np.hstack([np.ones_like(rival), rival])
        risk = Risk(sample.y[:, None], weight, LOGISTIC, loading)
        if not self.corrected:
            return risk
        first = sample.values["first fit"]
        sensitivity = first[:, 1:] * LOGISTIC.curvature(risk.index(first), risk.response)
        return replace(risk, linear=weight * sensitivity * (sample.t[:, None] - rival) * loading)

    @property
    def naive(self) -> Loss | None:
        return Entry(self.outputs[1], corrected=False) if self.corrected else None
