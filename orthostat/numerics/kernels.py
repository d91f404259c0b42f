"""Kernels, and the finite bases that landmarks give them."""

from dataclasses import dataclass

import numpy as np

from orthostat.core.features import BINS, Features
from orthostat.core.rows import Array
from orthostat.numerics.basis import Piece

KERNELS = ("matern", "gaussian", "sobolev")
# Similarities to this many rows at a time stay in cache.
CACHED_ROWS = 400
# Landmarks are picked from a random sample this many times their number, which bounds the cost.
CANDIDATES_PER_LANDMARK = 8


@dataclass(frozen=True, eq=False)
class Similarity:
    """A kernel on some variables. Without `in_units`, `lengths` are on each column's unit-free scale.

    For points a and b in units of `lengths`, at distance r:

        matern     (1 + sqrt(5) r + 5 r^2 / 3) exp(-sqrt(5) r)
        gaussian   exp(-r^2 / 2)
        sobolev    the product over variables of 1 + min(a, b), on ranks
    """

    name: str
    variables: tuple[int, ...]
    lengths: Array
    in_units: bool = False

    def points(self, x: Features) -> Array:
        """The coordinates, variables by n."""
        if self.name == "sobolev":
            coordinates = [x.code(j) / BINS for j in self.variables]
        elif self.in_units:
            coordinates = [x.values[j] - x.columns[j].mean for j in self.variables]
        else:
            coordinates = [x.position(j) for j in self.variables]
        return np.array(coordinates) / self.lengths[:, None]

    def __call__(self, left: Array, right: Array) -> Array:
        """The kernel between each column of `left` and each of `right`."""
        if self.name == "sobolev":
            product = np.ones((left.shape[1], right.shape[1]))
            for a, b in zip(left, right):
                product *= 1 + np.minimum.outer(a, b)
            return product
        # This is the inner loop of a kernel fit, so it works in place.
        squared = -2 * left.T @ right
        squared += (left**2).sum(0)[:, None]
        squared += (right**2).sum(0)
        np.maximum(squared, 0, out=squared)
        if self.name == "gaussian":
            return np.exp(-squared / 2)
        squared *= 5 / 3
        distance = np.sqrt(3 * squared)
        squared += distance
        squared += 1
        squared *= np.exp(np.negative(distance, out=distance), out=distance)
        return squared


@dataclass(frozen=True, eq=False)
class Nystrom(Piece):
    """Leading eigenfunctions of a kernel, as weighted similarities to landmarks, less a linear trend.

    At a point z they are rotation @ similarity(landmarks, z) - trend @ z.

    Attributes:
        landmarks: Variables by landmarks.
        rotation: Functions by landmarks.
        trend: Functions by variables.
    """

    similarity: Similarity
    landmarks: Array
    rotation: Array
    trend: Array

    def _mixed(self, rotation: Array, trend: Array, x: Features) -> Array:
        points = self.similarity.points(x)
        blocks = np.array_split(points, len(x) // CACHED_ROWS + 1, axis=1)
        mixed = [rotation @ self.similarity(self.landmarks, block) for block in blocks]
        return np.concatenate(mixed, -1) - trend @ points

    def __call__(self, x: Features) -> Array:
        return self._mixed(self.rotation, self.trend, x)

    def combine(self, coef: Array, x: Features) -> Array:
        return self._mixed(coef @ self.rotation, coef @ self.trend, x)


def spread_out(points: Array, count: int) -> Array:
    """Pick points one by one, each likelier the farther it is from those already picked."""
    if points.shape[1] <= count:
        return points
    rng = np.random.default_rng(0)
    points = points[:, rng.permutation(points.shape[1])[: CANDIDATES_PER_LANDMARK * count]]
    chosen = [0]
    distance = np.full(points.shape[1], np.inf)
    for draw in rng.random(count - 1):
        distance = np.minimum(distance, ((points - points[:, [chosen[-1]]]) ** 2).sum(0))
        total = np.cumsum(distance)
        if total[-1] == 0:
            break
        chosen.append(int(np.searchsorted(total, draw * total[-1])))
    return points[:, chosen]


def eigenfunctions(
    similarity: Similarity, x: Features, output: int, landmarks: int, most: int, beyond_lines: bool = False
) -> tuple[Nystrom, float]:
    """The kernel's `most` leading eigenfunctions on some landmarks, each of mean square 1 there.

    With `beyond_lines`, the best linear approximation is first taken out of the kernel. Also returns the leading
    eigenvalue v: a function with coefficients b has the squared norm sum_j b_j^2 / (v spectrum_j).
    """
    points = spread_out(similarity.points(x), landmarks)
    count = points.shape[1]
    gram = similarity(points, points)
    lines = np.vstack([np.ones(count), points]).T
    projection = np.linalg.pinv(lines, 1e-9) if beyond_lines else np.zeros(lines.T.shape)
    residual = np.eye(count) - lines @ projection
    values, vectors = np.linalg.eigh(residual @ gram @ residual)
    kept = np.flatnonzero(values > 1e-10 * count)[::-1][:most]
    top = values[kept[0]] if len(kept) else 1.0
    rotation = (vectors[:, kept] * np.sqrt(count) / values[kept]).T
    trend = rotation @ gram @ projection[1:].T
    spectrum = values[kept] / top
    piece = Nystrom("kernel", output, similarity.variables, similarity, points, rotation, trend, spectrum=spectrum)
    return piece, top / count


def lengths_from(strength: Array) -> Array:
    """Shorter length scales for the variables that matter more, at a fixed typical distance."""
    weight = np.sqrt(strength / strength.max())
    return np.sqrt(weight.sum() / weight)
