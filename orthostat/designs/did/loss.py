"""The doubly robust loss for a change over time."""

from dataclasses import replace

import numpy as np

from orthostat.core.risk import Risk
from orthostat.core.rows import Array
from orthostat.data.dataset import Dataset
from orthostat.data.sample import Sample
from orthostat.fitting.assignment import Assignment
from orthostat.fitting.loss import Loss, Scores
from orthostat.fitting.nuisance import Nuisance
from orthostat.fitting.population import TREATED, Population


class Differences(Loss):
    """G (dY - f(x) - theta)^2 + 2 (1 - G) e / (1 - e) (dY - f(x)) theta, for the change dY and the treated group G.

    f is the untreated units' mean change.
    """

    title = "doubly robust difference-in-differences"
    estimand = "the average effect after adoption among treated units with the same modifiers"
    assumption = "without treatment, treated and untreated units with the same covariates would have changed alike"
    populations = (TREATED,)
    weighs = True
    doubly_robust = True
    assignment: Assignment

    def __init__(self, dataset: Dataset) -> None:
        self.assignment = replace(Assignment.of_treatment(dataset), needs=(0,))
        self.outcome = Nuisance("outcome", "outcome", where=lambda sample: sample.t == 0)
        self.nuisances = [self.outcome, self.assignment.nuisance]

    def scores(self, sample: Sample, population: Population) -> Scores:
        scores = self.assignment.scores(sample, sample.y, np.tile(self.outcome(sample), 2), TREATED)
        # The treated rows' residuals hold their effect.
        return replace(scores, lever=scores.denominator)

    def noise_weight(self, sample: Sample) -> Array:
        return self.scores(sample, TREATED).riesz

    def risk(self, sample: Sample) -> Risk:
        scores = self.scores(sample, TREATED)
        weight = sample.weight[:, None] / self.assignment.shares[1]
        treated = scores.denominator
        return Risk(scores.numerator * treated, weight * treated, linear=-2 * weight * scores.numerator * (1 - treated))
