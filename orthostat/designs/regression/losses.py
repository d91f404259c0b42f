"""Regression under |r|^p / (p (p - 1)), also with missing outcomes or for another population."""

from dataclasses import replace
from numbers import Real

import numpy as np

from orthostat.core.features import Problem
from orthostat.core.risk import Power, Risk
from orthostat.core.rows import Array, Rows, subsample
from orthostat.data.dataset import Dataset
from orthostat.data.sample import Sample
from orthostat.designs.unconfounded.losses import outcome_mean
from orthostat.errors import OrthostatError
from orthostat.fitting.assignment import Assignment
from orthostat.fitting.crossfit import CrossFitter
from orthostat.fitting.learners import Nuisance
from orthostat.fitting.loss import Loss
from orthostat.numerics.levels import series
from orthostat.numerics.newton import solve

HIGHEST_POWER = 100


def require_power(p: float) -> None:
    if not isinstance(p, Real) or not p <= HIGHEST_POWER:
        raise OrthostatError(f"p={p!r} must be a number above 1 and at most {HIGHEST_POWER}.")
    if p <= 1:
        raise OrthostatError(
            f"p={p} must be above 1. For p = 1 use quantile regression, such as statsmodels' QuantReg."
        )


def _power(sample: Sample, p: float) -> Power:
    """The shape, scaled by the least-squares residuals."""
    if p == 2:
        return Power(2)
    n = len(sample)
    sample = subsample(sample[sample.values["observed"]] if "observed" in sample.values else sample, 20_000)
    lines = series(sample.modifiers, rich=False)[: max(len(sample) // 2, 1)]
    residual = sample.y - solve(lines @ lines.T, lines @ sample.y) @ lines
    if p > 2:
        return Power(p, max(np.abs(residual).max() / 2, np.ptp(sample.y) * 10 ** max(-100 / p, -10)))
    typical = max(np.median(np.abs(residual - np.median(residual))), 1e-3 * residual.std(), 1e-10 * np.ptp(sample.y))
    return Power(p, typical, bandwidth=2.5 * n ** (-1 / 3))


class Regression(Loss):
    def __init__(self, dataset: Dataset, p: float) -> None:
        self.p, self.shape = p, _power(dataset.rows.held, p)
        self.title = f"p-norm (p = {p:g})"
        self.estimand = "the mean outcome given the terms" if p == 2 else f"the best prediction under the {p:g}-norm"

    def risk(self, sample: Sample) -> Risk:
        return Risk(sample.y[:, None], sample.weight[:, None], self.shape)

    @property
    def unit(self) -> float:
        with np.errstate(over="ignore"):
            return float(np.float64(self.shape.scale) ** self.p)


class Reweighted(Regression):
    """The risk over a population whose outcomes are seen for some rows only.

    The seen rows are reweighted, and a regression of the loss's gradient makes up the difference. With `shifted`,
    the population is the unseen rows; otherwise it is all rows. Without `corrected`, only the weights are used.
    """

    assignment: Assignment

    def __init__(self, dataset: Dataset, p: float, shifted: bool, corrected: bool = True) -> None:
        super().__init__(dataset, p)
        self.dataset, self.shifted, self.corrected, held = dataset, shifted, corrected, dataset.rows.held
        shares = np.bincount(_unseen(held), held.weight, 2) / held.weight.sum()
        labels = ["the data", "the population"] if shifted else ["outcome seen", "outcome missing"]
        self.assignment = Assignment(labels, shares, arm=_unseen, needs=(0,))
        self.populations = ("treated" if shifted else "all",)
        self.doubly_robust = p == 2
        self.title = f"{'doubly robust' if p == 2 else 'debiased'} {self.title}"
        self.estimand += ", in the given population" if shifted else ", among all rows"
        self.assumption = (
            "given the covariates, the outcome has the same distribution where it is seen and where it is not"
        )
        self.nuisances = [self.assignment.nuisance]
        if p == 2:
            self.nuisances.insert(0, replace(outcome_mean(dataset), where=_seen))

    def _weights(self, sample: Sample) -> tuple[Array, Array]:
        """Each row's weight in the population, and each seen row's weight as its stand-in."""
        weight = sample.weight[:, None] / (self.assignment.shares[1] if self.shifted else 1)
        ratio = self.assignment.ratio(sample, self.populations[0])[:, :1] * _seen(sample)[:, None]
        return weight * (_unseen(sample)[:, None] if self.shifted else 1), weight * ratio

    def noise_weight(self, sample: Sample) -> Array:
        return self._weights(sample)[1] / sample.weight[:, None]

    def _weighted(self, sample: Sample) -> Problem:
        return sample.problem(Risk(sample.y[:, None], self._weights(sample)[1], self.shape))

    def prepare(self, rows: Rows[Sample], crossfit: CrossFitter) -> Rows[Sample]:
        rows = crossfit(rows, *self.nuisances)
        if self.p == 2:
            return rows
        rows = crossfit(rows, Nuisance("first fit", "target", problem=self._weighted))

        def slope(sample: Sample) -> Array:
            return self.shape.slope(sample.values["first fit"], sample.y[:, None])

        return crossfit(rows, Nuisance("mean gradient", "outcome", slope, where=_seen))

    def risk(self, sample: Sample) -> Risk:
        (wanted, standing_in), weighted = self._weights(sample), self._weighted(sample).risk
        if not self.corrected:
            return weighted
        if self.p != 2:
            return replace(weighted, linear=(wanted - standing_in) * sample.values["mean gradient"])
        mean = sample.values["mean outcome"]
        correction = standing_in * (sample.y[:, None] - mean)
        if self.shifted:
            return Risk(mean, wanted, self.shape, linear=-correction)
        return Risk(mean + correction / wanted, wanted, self.shape)

    @property
    def naive(self) -> Loss | None:
        return Reweighted(self.dataset, self.p, self.shifted, corrected=False) if self.corrected else None


def _seen(sample: Sample) -> Array:
    return sample.values["observed"]


def _unseen(sample: Sample) -> Array:
    return 1 - sample.values["observed"]
