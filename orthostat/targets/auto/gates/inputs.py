"""Turn a problem with a square risk into the least-squares problem of a chain."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from orthostat.core.features import BINS, Column, Features, Problem
from orthostat.core.risk import GAMMA, Risk
from orthostat.core.rows import Array, Rows
from orthostat.numerics.basis import Curves, Link, Piece
from orthostat.targets.auto.gates import tuning
from orthostat.targets.auto.gates.state import Observations
from orthostat.targets.auto.gates.terms import SINGLE
from orthostat.targets.auto.likelihood import Noise
from orthostat.targets.auto.relevance import leading
from orthostat.targets.auto.sieve import Sieve
from orthostat.targets.base import Predictor


@dataclass(frozen=True, eq=False)
class Coordinates:
    """What gates act on, each a piece of one function, and the first guess at how much each one is used.

    If there is a `baseline`, the gates give the fit as a proportion of it.
    """

    pieces: list[Piece]
    interest: Array
    baseline: Piece | None = None

    def __call__(self, x: Features) -> Array:
        """A row for each coordinate."""
        return np.vstack([piece(x) for piece in self.pieces])

    def multiplier(self, x: Features) -> Array:
        return self.baseline(x)[0] if self.baseline else np.ones(len(x))


def choose_coordinates(problem: Problem, strength: Array, seed: int) -> Coordinates:
    """The strongest variables. Effects on an amount, such as earnings, tend to be in proportion to its baseline."""
    variables = sorted(leading(strength, tuning.MOST_VARIABLES))
    pieces: list[Piece] = [Curves("coordinate", 0, (j,), _scale(problem.x.columns[j])) for j in variables]
    interest = 1 + tuning.EXTRA_INTEREST * strength[variables] / (strength[variables] + tuning.INTERESTING)
    if problem.hint is None or not _is_amount(problem.hint):
        return Coordinates(pieces, interest)
    amount = np.maximum(problem.hint, 0)[:, None]
    risk = Risk(amount / amount.mean(), np.ones_like(amount), GAMMA)
    log_mean = Sieve().fit(Rows(Problem(problem.x, risk, problem.cluster)), seed)
    column = Column("baseline", log_mean(problem.x)[:, 0])
    means = np.exp(column.mean + column.sd * column.centres)
    baseline = Link("baseline", 0, (), partial(_first, log_mean), column, np.clip(means, *tuning.BASELINE_RANGE)[None])
    pieces.append(replace(baseline, table=_scale(column)))
    interest = np.append(interest, tuning.BASELINE_INTEREST)
    return Coordinates(pieces, interest, baseline)


def _first(predictor: Predictor, x: Features) -> Array:
    return predictor.evaluate(x)[:, 0]


def _is_amount(outcome: Array) -> bool:
    """Skewed to the right, and hardly ever negative. Taking out the treatment's part pushes some zeros below zero."""
    skewed = np.mean((outcome - outcome.mean()) ** 3) > tuning.AMOUNT_SKEWNESS * outcome.std() ** 3
    return skewed and np.maximum(-outcome, 0).mean() < tuning.AMOUNT_NEGATIVE_SHARE * outcome.mean()


def _scale(column: Column) -> Array:
    """A coordinate by rank: two apart for a dummy, mostly normal scores if skewed, and otherwise the value itself."""
    table = column.centres
    if len(column.bins) == 2:
        table = 2.0 * (np.arange(BINS) > column.bins[0])
        table -= column.mass @ table
    elif column.skewed:
        table = column.standardized(ndtri((np.arange(BINS) + 0.5) / BINS) + 0.5 * np.clip(table, -3, 3))
    return _on_grid(np.clip(table, -4, 4))[None]


def _on_grid(values: Array) -> Array:
    """Round away the last digits. A chain would amplify them, so that a change of units changed its path."""
    return (np.round(values * 1024) / 1024).astype(SINGLE)


def _unit(values: Array) -> Array:
    return _on_grid(values / np.sqrt(np.mean(values**2)))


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
    interest = _on_grid(coordinates.interest).astype(float)
    return Observations(z.take(order, 1), response[order], root[order], squares, interest / interest.sum(), effect)
