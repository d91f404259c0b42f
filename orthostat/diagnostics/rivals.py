"""Whether learners of other families can predict what a nuisance model leaves."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from orthostat.core.features import Features, Problem
from orthostat.core.risk import SQUARE
from orthostat.core.rows import TINY, Array, Rows, subsample
from orthostat.data.sample import Quantity, Sample
from orthostat.fitting.folds import deal
from orthostat.fitting.nuisance import Nuisance
from orthostat.fitting.pipeline import Estimation
from orthostat.inference.sandwich import errors_of_sums
from orthostat.numerics.basis import Basis
from orthostat.numerics.deep_trees import try_trees
from orthostat.numerics.neighbours import closeness
from orthostat.targets.base import Expansion, Predictor, Target
from orthostat.targets.learner import Learner
from orthostat.targets.learner.default import WithForests
from orthostat.targets.learner.metric import coordinates

# The first so many variables are searched by trees, and compared between neighbours.
TREE_VARIABLES = 40
NEIGHBOUR_VARIABLES = 12
NEIGHBOUR_ROWS = 2000


class DeepBoost(Target):
    """Ordinary deep trees, boosted from zero."""

    name = "deep boosted trees"
    shares_arms = False

    def minimize(self, rows: Rows[Problem], seed: int) -> Predictor:
        problem = rows.held
        variables = range(min(problem.x.width, TREE_VARIABLES))
        trial = try_trees(problem, np.zeros((len(problem), 1)), 0, variables, seed)
        return WithForests(Expansion(Basis(1), np.zeros(1)), [trial.forest])


@dataclass(frozen=True, eq=False)
class LocalMean(Predictor):
    """Of the responses at `points`, drawn towards zero by one typical row's weight."""

    points: Array
    response: Array
    weight: Array

    def evaluate(self, x: Features) -> Array:
        near = closeness(coordinates(x, range(len(self.points))), self.points)
        return near @ (self.weight * self.response) / (near @ self.weight + self.weight.mean())


class Nearest(Target):
    """A mean of nearby responses."""

    name = "nearest neighbours"
    shares_arms = False

    def minimize(self, rows: Rows[Problem], seed: int) -> Predictor:
        problem = subsample(rows.held, NEIGHBOUR_ROWS, seed)
        points = coordinates(problem.x, range(min(problem.x.width, NEIGHBOUR_VARIABLES)))
        return LocalMean(points, problem.risk.response, problem.risk.weight)


RIVALS = {"the default": Learner(), **{rival.name: rival for rival in (DeepBoost(), Nearest())}}


class Finding(NamedTuple):
    """What the best rival makes of a nuisance's held-out residuals.

    Attributes:
        correction: Its prediction of the residual: n by responses, or n by arms for a mean under each arm.
        share: How much of the residuals' variance that explains.
        p_value: Of no rival explaining any.
    """

    rival: str
    correction: Array
    share: float
    p_value: float


def strata_of(nuisance: Nuisance, sample: Sample) -> Array:
    labels = nuisance.response if nuisance.classes else nuisance.arm
    return labels(sample) if labels else np.zeros(len(sample), int)


def best_rival(fit: Estimation, nuisance: Nuisance, sample: Sample) -> Finding:
    """Cross-fit each rival to the residuals, and regress the residuals on its predictions."""
    errors = nuisance.residual(sample)
    residual = Quantity("residual")
    folds = deal(sample, strata_of(nuisance, sample), 2, fit.seed + 1)
    carried = sample.carrying(residual, errors[:, 0] if nuisance.arm else errors)
    sample = replace(carried, fold=folds[:, None], levels=None)
    crossfit = replace(fit.crossfit.fresh(), learners=RIVALS, folds=2, repeats=1, scheme="dml2")
    total = sample.weight @ (errors**2).sum(1) + TINY

    def attempt(rival: str) -> Finding:
        request = replace(nuisance, learner=rival, response=residual, shape=SQUARE, classes=0, points=None)
        predicted = request(crossfit(Rows(sample), request).held)
        own = request.own(predicted, sample)
        terms = sample.weight * (errors * own).sum(1)
        slope = max(terms.sum(), 0) / (sample.weight @ (own**2).sum(1) + TINY)
        # Each half predicts the other, so every pair of rows counts twice.
        z = terms.sum() / (2**0.5 * errors_of_sums(sample, terms[:, None])[0] + TINY)
        p_value = min(len(RIVALS) * special.ndtr(-z), 1)
        return Finding(rival, slope * predicted, float(slope * terms.sum() / total), float(p_value))

    return max(map(attempt, RIVALS), key=lambda finding: finding.share)
