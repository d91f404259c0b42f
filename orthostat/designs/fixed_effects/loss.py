"""Losses for repeated observations: fixed effects, and difference-in-differences."""

from dataclasses import replace
from operator import attrgetter

import numpy as np

from orthostat.core.risk import Risk
from orthostat.core.rows import Array
from orthostat.data.dataset import Dataset
from orthostat.data.sample import Sample
from orthostat.designs.unconfounded.losses import assignment_of
from orthostat.errors import OrthostatError, listing
from orthostat.fitting.assignment import Assignment
from orthostat.fitting.learners import Nuisance
from orthostat.fitting.loss import Loss, Scores
from orthostat.numerics.levels import Levels, series, within_slopes


def levels_of(sample: Sample) -> Levels:
    assert sample.levels is not None
    return Levels(sample.levels, sample.level_count, sample.weight)


class FixedEffects(Loss):
    """The R-loss for Y = theta(x) T + g(x, w) + fixed effects + noise.

    The covariates' part is learned first, and the fixed effects are then taken out of the residuals. Taking them
    out of the covariates instead would be wrong unless g were linear.
    """

    title = "within residual (R)"
    weighs = True
    populations = ("all", "overlap")
    assumption = "treatment is as good as random given the covariates and the fixed effects, in every period"

    def __init__(self, dataset: Dataset, flexible: bool) -> None:
        self.flexible = flexible
        if dataset.arms > 2:
            raise OrthostatError("`absorb` needs a binary or a continuous treatment. Compare two arms at a time.")
        held, self.absorbed = dataset.rows.held, listing(dataset.roles.absorb)
        if levels_of(held).within(held.t - held.t.mean()).var() < 1e-10 * held.t.var():
            raise OrthostatError(f"The treatment does not vary within {self.absorbed}, so the fixed effects absorb it.")
        self.estimand = (
            f"the effect of one more unit of treatment within levels of {self.absorbed}, weighted towards the rows "
            "whose treatment varies most there"
        )
        self.nuisances = [Nuisance("mean outcome", "outcome"), Nuisance("mean treatment", "treatment", attrgetter("t"))]

    def _residuals(self, sample: Sample) -> Array:
        residuals = np.array([n.response(sample) - sample.values[n.name][:, 0] for n in self.nuisances])
        return residuals - residuals.mean(1, keepdims=True)

    def risk(self, sample: Sample) -> Risk:
        # Demeaning mixes in other rows' effects. A first fit of the effect takes them out again.
        levels, (outcome, treatment) = levels_of(sample), self._residuals(sample)
        basis = series(sample.modifiers, self.flexible)
        first = within_slopes(levels, basis * treatment, outcome, sample.weight) @ basis
        within = levels.within(treatment)
        response = levels.within(outcome - first * treatment) + first * within
        return Risk(response[:, None], sample.weight[:, None], loading=within[:, None])

    def scores(self, sample: Sample, population: str) -> Scores:
        levels, residuals = levels_of(sample), self._residuals(sample)
        outcome, treatment = levels.within(residuals)[:, :, None]

        def exposure(basis: Array) -> Array:
            return levels.within(basis * residuals[1]) * treatment.T

        return Scores(treatment * outcome, treatment**2, treatment, treatment**2, outcome, treatment, exposure)


class Differences(Loss):
    """G (dY - f(x) - theta)^2 + 2 (1 - G) e / (1 - e) (dY - f(x)) theta, for the change dY and the treated group G.

    f is the untreated units' mean change.
    """

    title = "doubly robust difference-in-differences"
    estimand = "the average effect after adoption among treated units with the same modifiers"
    assumption = "without treatment, treated and untreated units with the same covariates would have changed alike"
    populations = ("treated",)
    weighs = True
    doubly_robust = True
    assignment: Assignment

    def __init__(self, dataset: Dataset) -> None:
        self.assignment = replace(assignment_of(dataset), needs=(0,))
        self.nuisances = [Nuisance("outcome", "outcome", where=lambda sample: sample.t == 0), self.assignment.nuisance]

    def scores(self, sample: Sample, population: str) -> Scores:
        scores = self.assignment.scores(sample, sample.y, np.tile(sample.values["outcome"], 2), "treated")
        # The treated rows' residuals hold their effect.
        return replace(scores, lever=scores.denominator)

    def noise_weight(self, sample: Sample) -> Array:
        return self.scores(sample, "treated").riesz

    def risk(self, sample: Sample) -> Risk:
        scores, weight = self.scores(sample, "treated"), sample.weight[:, None] / self.assignment.shares[1]
        treated = scores.denominator
        return Risk(scores.numerator * treated, weight * treated, linear=-2 * weight * scores.numerator * (1 - treated))
