"""Cheap tests of what a fit leaves. Each looks for a kind of structure that smooth terms in few variables miss."""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations, permutations
from typing import NamedTuple

import numpy as np

from orthostat.core.features import BINS, Features, Problem
from orthostat.core.rows import TINY, Array
from orthostat.numerics.neighbours import closeness
from orthostat.numerics.residuals import Residuals
from orthostat.targets.learner.metric import coordinates

# Disjoint parts of the rows, whose agreement in a cell is evidence even where rows are clustered.
PARTS = 4
# Cells along each side of the coarsest grid, and of the finest on one variable and on a pair. With many rows, a pair's
# has twice as many.
COARSEST = 4
SINGLE_SIDE = 128
PAIR_SIDE = 16
MANY_ROWS = 15_000
# Variables whose products of four are tested.
FOURFOLD_VARIABLES = 10
# Standard deviations at which a coordinate is clipped, so that a product's statistic is near normal.
CLIP = 2.5
# Rows in each of the two halves whose neighbours are compared.
NEIGHBOUR_ROWS = 1600
# The share of a first metric that is spread evenly, so that no direction is ruled out.
EVEN_SHARE = 0.2


class Patch(NamedTuple):
    """Structure in one or two variables, with its z statistic on a grid of `side` cells along each."""

    z: float
    variables: tuple[int, ...]
    side: int


class Product(NamedTuple):
    """A product's z^2 beyond what the best of so many has by chance, and its share of all that its order explains."""

    strength: float
    variables: tuple[int, ...]
    share: float


def _agreement(pull: Array, variance: Array) -> Array:
    """For each grid, a z statistic for the parts pulling each cell the same way. Sums are (PARTS, cells, grids)."""
    cross = pull.sum(0) ** 2 - (pull**2).sum(0)
    total = variance.sum(0)
    # A cell with only a row or two says little.
    weight = 1 / (total + total.mean(0) / 2)
    null_variance = 2 * (total**2 - (variance**2).sum(0)) * weight**2
    return (cross * weight).sum(0) / np.sqrt(np.abs(null_variance.sum(0)) + 1)


def _halved(sums: Array) -> Array:
    """Merge neighbouring cells, in sums of shape (PARTS, side, grids) or (PARTS, side, side, grids)."""
    sums = sums[:, ::2] + sums[:, 1::2]
    return sums if sums.ndim == 3 else sums[:, :, ::2] + sums[:, :, 1::2]


def strongest_patch(
    problem: Problem, residuals: Residuals, variables: Sequence[int], pool: Sequence[int], seed: int
) -> Patch:
    """The grid with the most structure, on any one of the variables or on any pair in the pool."""
    x = problem.x
    parts = problem.inner_folds(PARTS, seed)
    pair_side = PAIR_SIDE if len(x) < MANY_ROWS else 2 * PAIR_SIDE
    single = _strongest_grid(x, residuals, parts, variables, 1, SINGLE_SIDE)
    return max(single, _strongest_grid(x, residuals, parts, pool, 2, pair_side))


def _strongest_grid(
    x: Features, residuals: Residuals, parts: Array, variables: Sequence[int], order: int, side: int
) -> Patch:
    """Among grids on `order` of the variables, one or two, with at most `side` cells along each."""
    groups = list(combinations(variables, order))
    if not groups:
        return Patch(0.0, (), side)
    cells = {j: x.code(j) // (BINS // side) for j in variables}
    firsts = {j: (parts * side + cell) * side ** (order - 1) for j, cell in cells.items()}
    scale = residuals.variance.mean() + TINY
    weights = (residuals.pull / np.sqrt(scale), residuals.variance / scale + 1e-6)
    sums = np.empty((2, len(groups), PARTS * side**order), np.float32)
    for i, (first, *second) in enumerate(groups):
        index = firsts[first] + cells[second[0]] if second else firsts[first]
        for kind, weight in enumerate(weights):
            sums[kind, i] = np.bincount(index, weight, sums.shape[2])
    pull, variance = sums.transpose(0, 2, 1).copy().reshape(2, PARTS, *[side] * order, len(groups))
    patches = []
    while side >= COARSEST:
        z = _agreement(pull.reshape(PARTS, -1, len(groups)), variance.reshape(PARTS, -1, len(groups)))
        patches.append(Patch(float(z.max()), tuple(sorted(groups[z.argmax()])), side))
        pull = _halved(pull)
        variance = _halved(variance)
        side //= 2
    return max(patches)


class Moments:
    """z statistics of the residuals against products of two, three and four whitened variables.

    A function of a few oblique directions spreads over many products, and an interaction stands out in one. Each
    tensor holds a product's statistic where its indices rise, and zero elsewhere.
    """

    def __init__(self, x: Features, residuals: Residuals, variables: Sequence[int]) -> None:
        self.variables = variables
        points = coordinates(x, variables)
        points -= points.mean(1, keepdims=True)
        # The symmetric root keeps each coordinate as near as it can be to its own variable.
        values, vectors = np.linalg.eigh(points @ points.T / len(x))
        self.whitener = (vectors / np.sqrt(values + 0.01)) @ vectors.T
        white = np.clip(self.whitener @ points, -CLIP, CLIP).astype(np.float32)
        total = residuals.variance.sum() + TINY
        pulled = white * (residuals.pull / np.sqrt(total)).astype(np.float32)
        squares = white**2
        varied = squares * (residuals.variance / total).astype(np.float32)

        def statistics(middle: tuple[int, ...], end: int) -> Array:
            """For each first variable before `middle` and each last one after it."""
            last = slice(middle[-1] + 1, end)
            between = white[list(middle)].prod(0)
            scores = pulled[: middle[0]] @ (white[last] * between).T
            return scores / np.sqrt(varied[: middle[0]] @ (squares[last] * between**2).T + 1e-3)

        count = len(variables)
        few = min(count, FOURFOLD_VARIABLES)
        self.second = np.triu(pulled @ white.T / np.sqrt(varied @ squares.T + 1e-3), 1).astype(float)
        self.third = np.zeros((count,) * 3)
        for b in range(1, count - 1):
            self.third[:b, b, b + 1 :] = statistics((b,), count)
        self.fourth = np.zeros((few,) * 4)
        for b, c in combinations(range(1, few - 1), 2):
            self.fourth[:b, b, c, c + 1 :] = statistics((b, c), few)

    @cached_property
    def z(self) -> float:
        """How far the sum of squares of any one order stands above chance, in standard deviations."""
        # The most relevant variables are also tested alone, where the rest do not dilute them.
        few = slice(FOURFOLD_VARIABLES)
        tensors = (self.second, self.second[few, few], self.third, self.third[few, few, few], self.fourth)
        return max(_excess(tensor) / np.sqrt(2 * np.count_nonzero(tensor) + 4) for tensor in tensors)

    def strongest_product(self) -> Product:
        """Of three or four variables."""
        products = []
        for tensor in (self.third, self.fourth):
            place = np.unravel_index(np.abs(tensor).argmax(), tensor.shape)
            square = tensor[place] ** 2
            beyond_chance = square - 2 * np.log(np.count_nonzero(tensor) + 1)
            variables = tuple(sorted(self.variables[int(i)] for i in place))
            products.append(Product(beyond_chance, variables, square / max(_excess(tensor), square + TINY)))
        return max(products)

    def metric(self) -> Array:
        """The gradient outer product of the cubic that the statistics describe, less what chance adds to it."""
        second = self.second + self.second.T
        third = np.sum([self.third.transpose(order) for order in permutations(range(3))], axis=0)
        third = third.reshape(len(second), -1)
        return self.whitener @ _beyond_chance(second @ second + third @ third.T / 2) @ self.whitener


class Neighbours:
    """Whether rows that are near each other in a few variables have like residuals, whatever the function's form.

    Pairs take a row from each of two halves that share no cluster, so `z` is standard normal by chance.
    """

    def __init__(self, problem: Problem, residuals: Residuals, variables: Sequence[int], seed: int) -> None:
        half = problem.inner_folds(2, seed)
        shuffled = np.random.default_rng(seed).permutation(len(half))
        left, right = (shuffled[half[shuffled] == side][:NEIGHBOUR_ROWS] for side in range(2))
        points = coordinates(problem.x, variables)
        self.left = points[:, left]
        self.right = points[:, right]
        near = closeness(self.left, self.right)
        scale = residuals.variance.mean() + TINY
        pull = (residuals.pull / np.sqrt(scale)).astype(np.float32)
        variance = (residuals.variance / scale).astype(np.float32)
        self.products = pull[left, None] * near * pull[right]
        self.z = float(self.products.sum() / np.sqrt(variance[left] @ near**2 @ variance[right] + 1))

    def metric(self) -> Array:
        """The directions along which a step most weakens the likeness."""
        cross = self.left @ self.products @ self.right.T
        own = (self.left * self.products.sum(1)) @ self.left.T + (self.right * self.products.sum(0)) @ self.right.T
        return _beyond_chance(cross + cross.T - own)


def _beyond_chance(matrix: Array) -> Array:
    """A metric from the eigenvalues that stand above the median, which is taken for chance."""
    values, vectors = np.linalg.eigh(matrix)
    values = np.maximum(values - np.median(values), 0)
    values = values / (values.sum() + TINY) + EVEN_SHARE / len(values)
    return (vectors * values) @ vectors.T


def _excess(tensor: Array) -> float:
    return float((tensor**2).sum() - np.count_nonzero(tensor))
