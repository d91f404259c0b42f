"""The error of a fitted function at each point, from noise and from smoothing."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from orthostat.errors import OrthostatError
from orthostat.features import Features
from orthostat.inference.coefficients import coefficient_covariance
from orthostat.inference.estimates import gaussian_draws, joint_level
from orthostat.pipeline import Estimation
from orthostat.rows import Array, blockwise, subsample
from orthostat.targets import Auto, Linear
from orthostat.targets.adaptive import Boosted
from orthostat.targets.base import Expansion, Predictor, parts, split


@dataclass(frozen=True, eq=False)
class Spread:
    """The mean squared error of an expansion: the sandwich for its noise, plus the bias that its prior expects."""

    expansion: Expansion
    covariance: Array
    df: float

    def __call__(self, x: Features) -> Array:
        basis, coef = self.expansion.basis, self.expansion.coef
        values, squared = basis(x), np.zeros((basis.outputs, len(x)))
        for output in range(basis.outputs):
            own = basis.output == output
            squared[output] = np.einsum("in,in->n", self.covariance[np.ix_(own, own)] @ values[own], values[own])
        for piece, rows in zip(basis.all_pieces, basis.slices):
            squared[piece.output] += coef[rows.start] ** 2 * piece.doubt(x)
        return np.maximum(squared.T, 0)


def _spread(fit: Estimation, part: int, predictor: Predictor) -> Spread | None:
    expansion = predictor.expansion if isinstance(predictor, Boosted) else predictor
    if not isinstance(expansion, Expansion) or expansion.respond is None:
        return None
    basis, response = expansion.basis, expansion.response
    fitted = basis.size if isinstance(fit.target, Linear) else round(expansion.dimension)
    covariance, df = coefficient_covariance(fit, part, basis, expansion.coef, response.smoother, fitted)
    return Spread(expansion, covariance + response.bias, float(df[0]))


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
        if isinstance(self.fit.target, Linear):
            return None
        if isinstance(self.fit.target, Auto) and self.own:
            return self.own.expansion, self.own
        default = Auto().fit(split(self.fit.problems)[self.part], self.fit.seed)
        spread = _spread(self.fit, self.part, default)
        assert spread is not None
        return default, spread

    @property
    def df(self) -> float:
        return min(spread.df for spread in (self.own, self.reference and self.reference[1]) if spread)

    def squared_error(self, x: Features) -> Array:
        own, reference = self.own, self.reference

        def block(x: Features) -> Array:
            errors = [own(x)] if own and not (reference and own is reference[1]) else []
            if reference:
                errors.append(reference[1](x) + (self.predictor.evaluate(x) - reference[0].evaluate(x)) ** 2)
            return np.max(errors, axis=0)

        return np.concatenate(list(blockwise(block, x)))

    def joint_level(self, x: Features, level: float) -> float:
        """The pointwise level at which the intervals at these points all hold together."""
        if self.own is None or isinstance(self.fit.target, Auto):
            raise OrthostatError(
                f"A joint band needs a linear, sieve or kernel target, not {self.fit.target.name!r}. "
                "For the effect along one modifier, `effect_curve` gives one for any fit."
            )
        x, basis = subsample(x, 2000), self.own.expansion.basis
        values, draws = basis(x), gaussian_draws(self.own.covariance, 4000)
        paths = np.hstack([draws[:, basis.output == j] @ values[basis.output == j] for j in range(basis.outputs)])
        return max(level, joint_level(paths / np.sqrt(self.own(x).T.ravel() + 1e-300), level))


def uncertainties(fit: Estimation) -> list[Uncertainty]:
    return fit.once("uncertainty", lambda: [Uncertainty(fit, *entry) for entry in enumerate(parts(fit.predictor))])
