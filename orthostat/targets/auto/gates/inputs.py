"""Turn a problem with a square risk into the least-squares problem of a chain."""

from typing import NamedTuple, Self

import numpy as np

from orthostat.core.features import Features, Problem
from orthostat.core.rows import Array
from orthostat.targets.auto.gates import tuning
from orthostat.targets.auto.gates.coordinates import Coordinates, on_grid
from orthostat.targets.auto.gates.state import Observations
from orthostat.targets.auto.likelihood import Noise
from orthostat.targets.base import Predictor


class Residuals(NamedTuple):
    """The risk at t + d is (residual - root d)^2 / 2, up to a constant, where residual = clipped + excess."""

    t: Array
    root: Array
    clipped: Array
    excess: Array

    @classmethod
    def of(cls, problem: Problem, fit: Predictor, limit: float = np.inf) -> Self:
        t = fit(problem.x)
        root = np.sqrt(problem.risk.curvature(t)[:, 0])
        residual = -problem.risk.gradient(t)[:, 0] / np.where(root > 0, root, np.inf)
        clipped = np.clip(residual, -limit, limit)
        return cls(t[:, 0], root, clipped, residual - clipped)

    @property
    def response(self) -> Array:
        return self.root * self.t + self.clipped


def clipping_limit(residual: Array, rows: float) -> float:
    """Clipping tames outliers. It touches only about sqrt(rows) rows, so its bias falls as fast as the noise does."""
    quantile = np.quantile(np.abs(residual), 1 - tuning.CLIPPED_ROWS / np.sqrt(rows))
    return max(quantile, tuning.LEAST_CLIPPED * residual.std())


def design_effect(cluster: Array | None, curvature: Array, noise: Noise) -> float:
    """The variance of a score that is constant within clusters, over what it would be with independent rows."""
    if cluster is None:
        return 1.0
    own = noise.own * curvature.sum()
    clustered = own + noise.shared * (np.bincount(cluster, curvature) ** 2).sum()
    return round(clustered / (own + noise.shared * (curvature**2).sum()), 3)


def observe(x: Features, coordinates: Coordinates, residuals: Residuals, effect: float, seed: int) -> Observations:
    """The rows in a random order, so that the first ones are a sample."""
    z = coordinates(x)
    root = residuals.root * coordinates.multiplier(x)
    response = _unit(residuals.response - root * (root @ residuals.response) / (root @ root))
    root = _unit(root)
    order = np.random.default_rng(seed).permutation(len(x))
    squares = _unit(residuals.clipped)[order] ** 2
    interest = on_grid(coordinates.interest).astype(float)
    return Observations(z.take(order, 1), response[order], root[order], squares, interest / interest.sum(), effect)


def _unit(values: Array) -> Array:
    return on_grid(values / np.sqrt(np.mean(values**2)))
