"""Weighted least squares that knows which of its terms are redundant."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from orthostat.core.rows import TINY, Array

# A term is redundant if the earlier ones leave less than this share of its sum of squares.
REDUNDANT = 1e-11
# Between terms of equal size, a smaller coefficient is rounding.
NEGLIGIBLE = 1e-6


def independent_in_order(correlation: Array) -> Array:
    """Which terms add to those before them, by a Cholesky factor that skips the rest."""
    kept = np.zeros(len(correlation), bool)
    factor = np.zeros(correlation.shape)
    for j in range(len(correlation)):
        remainder = correlation[j:, j] - factor[j:, :j] @ factor[j, :j]
        if remainder[0] > REDUNDANT:
            kept[j] = True
            factor[j:, j] = remainder / np.sqrt(remainder[0])
    return kept


class Coefficients(NamedTuple):
    """p coefficients of a regression on n rows.

    Attributes:
        values: NaN where the data do not determine one.
        pull: How far each moves with each row's outcome, p by n.
        parameters: The number of coefficients in the whole regression.
    """

    values: Array
    pull: Array
    residual: Array
    parameters: int


class LeastSquares:
    """Minimize sum weight (response - coef' design)^2 for a design that is terms by n. A redundant term gets zero."""

    def __init__(self, design: Array, weight: Array) -> None:
        self.design = design
        self.weight = weight
        scaled = design * np.sqrt(weight)
        gram = scaled @ scaled.T
        self._scale = np.sqrt(np.where(np.diag(gram) > 0, np.diag(gram), 1))
        self._correlation = gram / np.outer(self._scale, self._scale)
        self.kept = independent_in_order(self._correlation)
        self.rank = int(self.kept.sum())
        pairs = np.ix_(self.kept, self.kept)
        self._inverse_correlation = np.zeros(gram.shape)
        self._inverse_correlation[pairs] = np.linalg.inv(self._correlation[pairs])
        self.inverse = self._inverse_correlation / np.outer(self._scale, self._scale)

    def coef(self, response: Array) -> Array:
        """For n responses, or a row of n for each of several variables."""
        return (response * self.weight) @ self.design.T @ self.inverse

    def residual(self, response: Array) -> Array:
        return response - self.coef(response) @ self.design

    def pull(self, terms: slice) -> Array:
        """The derivative of these terms' coefficients in each row's response."""
        return self.inverse[terms] @ self.design * self.weight

    @cached_property
    def flat(self) -> Array:
        """For each redundant term, a change in the coefficients that leaves the fit alone: redundant by terms."""
        changes = (np.eye(len(self.kept)) - self._correlation @ self._inverse_correlation)[~self.kept]
        return np.where(np.abs(changes) > NEGLIGIBLE, changes, 0) / self._scale


def forward_selection(candidates: Array, response: Array, weight: Array, freedom: float, most: int) -> list[int]:
    """Add in turn the candidate that lowers the squared error most, while that is beyond chance among so many.

    `candidates` is terms by n, and `freedom` the response's degrees of freedom.
    """
    scaled = np.vstack([candidates, response]) * np.sqrt(weight)
    gram = scaled @ scaled.T
    floor = NEGLIGIBLE * np.diag(gram) + TINY
    threshold = 2 + 2 * np.log(len(gram))
    chosen: list[int] = []
    while len(chosen) < min(most, len(candidates)) and gram[-1, -1] > floor[-1]:
        left = np.diag(gram)
        gains = (gram[-1] ** 2 / np.where(left > floor, left, np.inf))[:-1]
        best = int(gains.argmax())
        if gains[best] * (freedom - len(chosen)) <= threshold * (gram[-1, -1] - gains[best]):
            break
        chosen.append(best)
        gram = gram - np.outer(gram[best], gram[best]) / gram[best, best]
    return chosen
