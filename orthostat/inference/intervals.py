"""The error of a fitted function at each point, from noise and from smoothing."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from orthostat.core.features import Features
from orthostat.core.rows import TINY, Array, blockwise, subsample
from orthostat.fitting.pipeline import Estimation
from orthostat.inference.coefficients import coefficient_influence
from orthostat.inference.tidy import gaussian_draws, joint_level, satterthwaite
from orthostat.targets import Auto
from orthostat.targets.base import Expansion, Predictor, parts, split


def _edge_variance(expansion: Expansion, x: Features) -> Array:
    variance = np.zeros((expansion.basis.outputs, len(x)))
    for piece, rows in zip(expansion.basis.all_pieces, expansion.basis.slices):
        variance[piece.output] += expansion.coef[rows.start] ** 2 * piece.shape_variance(x)
    return variance


@dataclass(frozen=True, eq=False)
class Spread:
    """The mean squared error of an expansion: the sandwich for its noise, plus the bias that its prior expects,
    plus `edge_share` of the variance that comes from not knowing where its rules' edges lie."""

    expansion: Expansion
    covariance: Array
    df: Array
    edge_share: float

    def __call__(self, x: Features) -> Array:
        basis = self.expansion.basis
        values, squared = basis(x), self.edge_share * _edge_variance(self.expansion, x)
        for output in range(basis.outputs):
            own = basis.output == output
            squared[output] += np.einsum("in,in->n", self.covariance[np.ix_(own, own)] @ values[own], values[own])
        return np.maximum(squared.T, 0)


def _spread(fit: Estimation, part: int, predictor: Predictor) -> Spread | None:
    expansion = predictor.as_expansion()
    if expansion is None or expansion.respond is None:
        return None
    basis, response = expansion.basis, expansion.response
    fitted = basis.size if fit.target.unpenalized else round(expansion.dimension)
    covariance, df = coefficient_influence(fit, part, basis, expansion.coef, response.smoother, fitted).covariance()
    # Other pieces make up for much of an edge's variance. What is left is about the error of a few more parameters.
    rows = split(fit.problems)[part]
    problem = subsample(rows.held, 5000)
    t = expansion(problem.x)
    of_edges = _edge_variance(expansion, problem.x).mean()
    one_parameter = problem.risk.dispersion(t) / (problem.risk.curvature(t).mean() * rows.size + TINY)
    left = 3 * one_parameter
    return Spread(expansion, covariance + response.bias, df, left / of_edges if of_edges > left else 1.0)


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """The error of one part of a fit.

    A linear class aims at its own best approximation, so its sandwich is the whole error. Every other class aims at
    the truth, and may be too stiff to know how far off it is. So it is also measured against the default class:
    that fit's own error, plus the squared distance from it.
    """

    fit: Estimation
    part: int
    predictor: Predictor

    @cached_property
    def own(self) -> Spread | None:
        return _spread(self.fit, self.part, self.predictor)

    @cached_property
    def reference(self) -> tuple[Predictor, Spread] | None:
        fit = self.fit.corrected
        if fit.target.unpenalized and fit is self.fit:
            return None
        if fit.target.estimates_bias and self.own and fit is self.fit:
            return self.predictor, self.own
        default = Auto().fit(split(fit.problems)[self.part], fit.seed)
        spread = _spread(fit, self.part, default)
        assert spread is not None
        return default, spread

    @property
    def _spreads(self) -> list[Spread]:
        """The fit's own spread, then the reference's. There is always at least one."""
        return [spread for spread in (self.own, self.reference and self.reference[1]) if spread]

    def df(self, x: Features) -> Array:
        """A linear fit at a rare level rests on few rows. A shrunken fit leans on all of them."""
        if self.reference or not self.own:
            return np.full(len(x), min(spread.df[0] for spread in self._spreads))
        own = self.own
        blocks = blockwise(lambda x: satterthwaite(own.expansion.basis(x).T ** 2 * np.diag(own.covariance), own.df), x)
        return np.concatenate(list(blocks))

    def squared_error(self, x: Features) -> Array:
        own, reference = self.own, self.reference

        def block(x: Features) -> Array:
            errors = [own(x)] if own and not (reference and own is reference[1]) else []
            if reference:
                default, spread = reference
                distance = 0 if default is self.predictor else self.predictor.evaluate(x) - default.evaluate(x)
                errors.append(default.squared_error(x, spread(x)) + distance**2)
            return np.max(errors, axis=0)

        return np.concatenate(list(blockwise(block, x)))

    def joint_level(self, x: Features, level: float) -> float:
        """The pointwise level at which the intervals at these points all hold together."""
        spread = self._spreads[0]
        basis = spread.expansion.basis
        values, draws = basis(subsample(x, 2000)), gaussian_draws(spread.covariance, 4000)
        paths = np.hstack([draws[:, basis.output == j] @ values[basis.output == j] for j in range(basis.outputs)])
        return max(level, joint_level(paths / (np.sqrt((paths**2).mean(0)) + TINY), level))


def uncertainties(fit: Estimation) -> list[Uncertainty]:
    return fit.once("uncertainty", lambda: [Uncertainty(fit, *entry) for entry in enumerate(parts(fit.predictor))])
