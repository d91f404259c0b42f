"""Bayesian least squares on a changing set of columns, with the coefficients integrated out."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from orthostat.core.rows import Array
from orthostat.targets.auto.gates.terms import SINGLE

# The relative error of a sum of products in single precision. Added to a diagonal, it keeps the matrix definite.
ROUNDING = 2e-6


def whitener(precision: Array) -> Array:
    """The triangular W with W' W = inverse(precision)."""
    factor, failed = lapack.dpotrf(precision, lower=True)
    if failed:
        return whitener(precision + np.diag(1e-4 * np.abs(np.diag(precision)) + 1e-9))
    return lapack.dtrtri(factor, lower=True)[0]


def log_bayes_factor(score: Array, curvature: Array, variance: float) -> Array:
    """For a coefficient with this prior variance against none, under the log likelihood score b - curvature b^2 / 2."""
    precision = np.maximum(curvature, 0) + 1 / variance
    return (score**2 / precision - np.log(precision * variance)) / 2


class Design:
    """The weighted response in row 0, a weighted column in each later row, and their inner products.

    `squares` has each observation's squared residual from some earlier fit, scaled to a mean of 1.
    """

    def __init__(self, first_rows: Array, squares: Array, room: int) -> None:
        self.squares = squares
        self.size = len(first_rows)
        self._rows = np.zeros((self.size + room, first_rows.shape[1]), SINGLE)
        self._rows[: self.size] = first_rows
        self.gram = np.zeros((len(self._rows), len(self._rows)))
        self.gram[: self.size, : self.size] = self.rows.astype(float) @ self.rows.T

    @property
    def rows(self) -> Array:
        return self._rows[: self.size]

    def put(self, row: int, values: Array) -> None:
        """Replace a row, or add one at the end."""
        self.size = max(self.size, row + 1)
        self._rows[row] = values
        self.gram[row, : self.size] = self.gram[: self.size, row] = self.rows @ values

    def drop(self, row: int) -> None:
        """The last row takes its place."""
        self.size -= 1
        if row < self.size:
            self.put(row, self._rows[self.size])

    def fit(self, variances: Array, noise: float, without: Collection[int] = ()) -> "Fit":
        """The posterior under these prior variances, one for each column, with some rows left out."""
        kept = np.array([row for row in range(1, self.size) if row not in without])
        precision = self.gram[kept][:, kept]
        precision.flat[:: len(kept) + 1] += noise / variances[kept - 1] + ROUNDING * precision.diagonal()
        root = whitener(precision)
        return Fit(self.rows, self.squares, kept, root, root @ self.gram[0, kept], noise)


@dataclass(frozen=True, eq=False)
class Fit:
    """The posterior of the `kept` rows' coefficients has mean root' whitened, and covariance noise root' root."""

    rows: Array
    squares: Array
    kept: Array
    root: Array
    whitened: Array
    noise: float

    @cached_property
    def coef(self) -> Array:
        return self.whitened @ self.root

    @property
    def residual(self) -> Array:
        combination = np.zeros(len(self.rows), SINGLE)
        combination[0] = 1
        combination[self.kept] = -self.coef
        return combination @ self.rows

    def _project(self, columns: Array) -> tuple[Array, Array]:
        """New columns' scores, and their whitened inner products with the fitted ones."""
        products = columns @ self.rows.T
        overlap = products[:, self.kept] @ self.root.T
        return (products[:, 0] - overlap @ self.whitened) / self.noise, overlap

    def each_alone(self, columns: Array) -> tuple[Array, Array]:
        """The score and curvature of each new column's coefficient, once the fitted ones are integrated out."""
        score, overlap = self._project(columns)
        return score, (np.vecdot(columns, columns) * (1 + ROUNDING) - np.vecdot(overlap, overlap)) / self.noise

    def together(self, columns: Array) -> tuple[Array, Array]:
        """The same for all of them at once: the score and the Hessian."""
        score, overlap = self._project(columns)
        return score, (columns @ columns.T - overlap @ overlap.T) / self.noise

    def evidence(self, columns: Array, variance: float) -> Array:
        """The log Bayes factor for adding each column.

        Where a column rests on rows that are noisier than most, its score is discounted as a robust test would.
        """
        score, curvature = self.each_alone(columns)
        mass = columns**2
        inflation = np.maximum(mass @ self.squares / (mass.sum(1) + 1e-20), 1)
        return log_bayes_factor(score / np.sqrt(inflation), curvature, variance)
