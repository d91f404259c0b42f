"""Regression under |r|^p / (p (p - 1)), also with missing outcomes or for another population."""

from dataclasses import replace

import numpy as np

from orthostat.core.features import Problem
from orthostat.core.risk import Power, Risk
from orthostat.core.rows import Array, Rows, subsample
from orthostat.data.dataset import Dataset
from orthostat.data.sample import Sample
from orthostat.fitting.assignment import Assignment
from orthostat.fitting.crossfit import CrossFitter
from orthostat.fitting.loss import Loss
from orthostat.fitting.nuisance import Nuisance, mean_outcome
from orthostat.fitting.population import EVERYONE, TREATED
from orthostat.numerics.levels import series
from orthostat.numerics.newton import solve

SCALING_ROWS = 20_000


def _observed(sample: Sample) -> Array:
    return sample.observed


def _scaled_power(whole: Sample, p: float) -> Power:
    """The shape, scaled by the least-squares residuals."""
    if p == 2:
        return Power(2)
    sample = subsample(whole if whole.observed.all() else whole[whole.observed], SCALING_ROWS)
    lines = series(sample.modifiers, rich=False)[: max(len(sample) // 2, 1)]
    residual = sample.y - solve(lines @ lines.T, lines @ sample.y) @ lines
    if p > 2:
        # The second keeps the power of the outcome's whole range finite.
        return Power(p, max(np.abs(residual).max() / 2, np.ptp(sample.y) * 10 ** max(-100 / p, -10)))
    deviation = np.median(np.abs(residual - np.median(residual)))
    typical = max(deviation, 1e-3 * residual.std(), 1e-10 * np.ptp(sample.y))
    return Power(p, typical, bandwidth=2.5 * len(whole) ** (-1 / 3))


class Regression(Loss):
    """|Y - theta(x)|^p / (p (p - 1))"""

    def __init__(self, dataset: Dataset, p: float) -> None:
        self.p = p
        self.shape = _scaled_power(dataset.rows.held, p)
        self.title = f"p-norm (p = {p:g})"
        self.estimand = "the mean outcome given the terms" if p == 2 else f"the best prediction under the {p:g}-norm"

    def risk(self, sample: Sample) -> Risk:
        return Risk(sample.y[:, None], sample.weight[:, None], self.shape)

    @property
    def unit(self) -> float:
        with np.errstate(over="ignore"):
            return float(np.float64(self.shape.scale) ** self.p)


class Reweighted(Regression):
    """w loss(theta) + (v - w) E[loss'(first fit) | x] theta: the risk over a population with few outcomes seen.

    v is a row's weight in the population, and w its weight as a seen row that stands in for it. With `shifted` the
    population is the unseen rows, and otherwise it is all rows. For p = 2 the mean outcome replaces the first fit.
    """

    assumption = "given the covariates, the outcome has the same distribution where it is seen and where it is not"
    assignment: Assignment
    corrected = True

    def __init__(self, dataset: Dataset, p: float, shifted: bool) -> None:
        super().__init__(dataset, p)
        self.shifted = shifted
        self.doubly_robust = p == 2
        self.title = f"{'doubly robust' if p == 2 else 'debiased'} {self.title}"
        self.estimand += ", in the given population" if shifted else ", among all rows"
        self.populations = (TREATED if shifted else EVERYONE,)
        labels = ["the data", "the population"] if shifted else ["outcome seen", "outcome missing"]
        self.assignment = Assignment.of_outcomes(labels, dataset.rows.held)
        self.outcome = replace(mean_outcome(dataset), where=_observed)
        self.first_fit = Nuisance("first fit", "target", problem=self._weighted)
        self.mean_gradient = Nuisance("mean gradient", "outcome", self._gradient, where=_observed)
        self.nuisances = [self.outcome, self.assignment.nuisance] if p == 2 else [self.assignment.nuisance]

    def _weights(self, sample: Sample) -> tuple[Array, Array]:
        """v and w, each n by 1."""
        (population,) = self.populations
        weight = sample.weight[:, None] / (self.assignment.shares[1] if self.shifted else 1)
        member = population.members(self.assignment.arm(sample))[:, None]
        ratio = self.assignment.ratio(sample, population)[:, :1] * sample.observed[:, None]
        return weight * member, weight * ratio

    def noise_weight(self, sample: Sample) -> Array:
        return self._weights(sample)[1] / sample.weight[:, None]

    def _weighted(self, sample: Sample) -> Problem:
        return sample.problem(Risk(sample.y[:, None], self._weights(sample)[1], self.shape))

    def _gradient(self, sample: Sample) -> Array:
        return self.shape.slope(self.first_fit(sample), sample.y[:, None])

    def prepare(self, rows: Rows[Sample], crossfit: CrossFitter) -> Rows[Sample]:
        rows = crossfit(rows, *self.nuisances)
        if self.p == 2:
            return rows
        return crossfit(crossfit(rows, self.first_fit), self.mean_gradient)

    def risk(self, sample: Sample) -> Risk:
        wanted, standing_in = self._weights(sample)
        weighted = self._weighted(sample).risk
        if not self.corrected:
            return weighted
        if self.p != 2:
            return replace(weighted, linear=(wanted - standing_in) * self.mean_gradient(sample))
        mean = self.outcome(sample)
        correction = standing_in * (sample.y[:, None] - mean)
        if self.shifted:
            return Risk(mean, wanted, self.shape, linear=-correction)
        return Risk(mean + correction / wanted, wanted, self.shape)

    @property
    def naive(self) -> Loss | None:
        return self.variant(corrected=False) if self.corrected else None
