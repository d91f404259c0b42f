"""What is held fixed by least squares: a constant, some terms, and the effects of any factors' levels."""

import numpy as np
from scipy import sparse

from orthostat.core.rows import TINY, Array
from orthostat.data.sample import Sample
from orthostat.designs.fixed_effects import terms
from orthostat.numerics.absorption import Absorber
from orthostat.numerics.least_squares import LeastSquares

# What is left of a variable is rounding if it is less than this share of its norm.
ROUNDING = 1e-9


class Controls:
    """The regression on `terms`, which is terms by n, and on the fixed effects.

    Args:
        levels: Whether the controls that have too many levels for columns count as fixed effects.

    Attributes:
        parameters: The coefficients that standard errors pay for, beside the absorbed effects.
    """

    def __init__(self, sample: Sample, terms: Array, levels: bool) -> None:
        self.weight = sample.weight
        self.absorber = sample.absorbed.absorber if sample.absorbed else None
        self.parameters = 0
        if self.absorber is None and levels and sample.levels is not None:
            self.absorber = Absorber(list(sample.levels.codes.T), sample.weight)
            self.parameters = len(np.unique(sample.levels.codes)) - sample.levels.codes.shape[1]
        # Less its median, an indicator stays mostly zero.
        self.terms = np.vstack([np.ones(len(sample)), terms - np.median(terms, axis=1, keepdims=True)])
        self.fit = LeastSquares(self._within(self.terms), sample.weight)
        self.parameters += self.fit.rank + (self.absorber is not None)

    def _within(self, values: Array) -> Array:
        return values if self.absorber is None else self.absorber.within(values)

    def residual(self, values: Array) -> Array:
        """What the controls leave of each row of `values`. One that they explain comes back as exactly zero."""
        left = self.fit.residual(self._within(values))
        explained = np.linalg.norm(left, axis=-1) < ROUNDING * np.linalg.norm(values, axis=-1)
        return np.where(explained[..., None], 0.0, left)

    def columns(self) -> sparse.csr_array:
        """n by controls, with rows scaled by the roots of their weights, and columns of unit length."""
        scaled = self.terms[self.fit.kept] * np.sqrt(self.weight)
        blocks = [sparse.csr_array(scaled.T / (np.linalg.norm(scaled, axis=1) + TINY))]
        if self.absorber is not None:
            blocks += [block for block in (self.absorber.widest, self.absorber.others) if block is not None]
        return sparse.hstack(blocks, format="csr")


def lines(sample: Sample) -> Array:
    """The covariates, terms by n; or none, if there are too few rows to give each a coefficient."""
    freedom = sample.absorbed.freedom if sample.absorbed else len(sample)
    return terms.evaluate(terms.lines(sample.x) if sample.x.width <= freedom / 2 else [], sample)
