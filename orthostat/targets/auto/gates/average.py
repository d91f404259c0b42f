"""The average of a chain's draws, with their coefficients fitted on all rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from orthostat.core.features import Features, Problem
from orthostat.core.rows import Array, Rows
from orthostat.targets.auto.gates import tuning
from orthostat.targets.auto.gates.chain import Draw
from orthostat.targets.auto.gates.coordinates import Coordinates
from orthostat.targets.auto.gates.inputs import Residuals
from orthostat.targets.auto.gates.regression import whitener
from orthostat.targets.base import Predictor


@dataclass(frozen=True, eq=False)
class Average(Predictor):
    """The mean over draws of each draw's posterior mean. A draw's coefficients have covariance root' root."""

    coordinates: Coordinates
    draws: list[Draw]
    coefs: list[Array]
    roots: list[Array]

    def evaluate(self, x: Features) -> Array:
        z = self.coordinates(x)
        mean = np.mean([coef @ draw(z) for draw, coef in zip(self.draws, self.coefs)], axis=0)
        return (self.coordinates.multiplier(x) * mean)[:, None]

    def moments(self, x: Features) -> tuple[Array, Array]:
        """The posterior mean and variance, each n by 1."""
        z = self.coordinates(x)
        multiplier = self.coordinates.multiplier(x)
        means = []
        within = np.zeros(len(x))
        for draw, coef, root in zip(self.draws, self.coefs, self.roots):
            values = draw(z) * multiplier
            means.append(coef @ values)
            within += ((root @ values) ** 2).sum(0) / len(self.draws)
        return np.mean(means, axis=0)[:, None], (within + np.var(means, axis=0))[:, None]


def fit_draws(
    rows: Rows[Problem],
    residuals_of: Callable[[Problem], Residuals],
    coordinates: Coordinates,
    draws: list[Draw],
    unit: float,
    dispersion: float,
) -> Average:
    """For evenly spaced draws, minimize |response - root values' b|^2 + unit sum_j penalty_j b_j^2.

    `unit` is the curvature of an average row, and `dispersion` the score's variance for each unit of curvature.
    """
    count = int(np.clip(tuning.DRAWN_ROWS / rows.size, tuning.FEWEST_DRAWS, tuning.MOST_DRAWS))
    draws = [draws[i] for i in np.linspace(len(draws) - 1, 0, min(len(draws), count)).round().astype(int)]

    def normal_equations(problem: Problem) -> tuple:
        residuals = residuals_of(problem)
        z = coordinates(problem.x)
        root = residuals.root * coordinates.multiplier(problem.x)
        weighted = (draw(z) * root for draw in draws)
        return root @ residuals.excess, *((values @ values.T, values @ residuals.response) for values in weighted)

    excess, *equations = rows.sum(normal_equations)
    coefs = []
    roots = []
    for draw, (hessian, score) in zip(draws, equations):
        # The intercept has no penalty, and takes back what was clipped, so that the fit's level is not biased.
        root = whitener(hessian + unit * np.diag(np.append(0, draw.penalties[1:])))
        coef = root @ score @ root
        coef[0] += excess / hessian[0, 0]
        coefs.append(coef)
        roots.append(np.sqrt(dispersion) * root)
    return Average(coordinates, draws, coefs, roots)
