"""Newton boosting of ordinary trees, in which every node chooses its own split."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from orthostat.core.features import BINS, Features, Problem
from orthostat.core.rows import TINY, Array
from orthostat.numerics.residuals import Residuals

DEPTH = 6
RATE = 0.25
MOST_TREES = 400
# One of so many parts of the rows is held out.
PARTS = 4
# Trees in a row that may fail to help, beside a third of those that have.
PATIENCE = 3
# z statistics of the held-out gain. A trial is given up below the first for each tree, and used above the second.
HOPEFUL_Z = 0.3
HELPFUL_Z = 2.2
# A tree sees every `STRIDE`th cut, from a random start, so that together the trees reach all of them.
STRIDE = 8
CELLS = BINS // STRIDE + 1
# The share of the rows that each tree sees, and the most rows.
ROW_SHARE = 0.7
MOST_ROWS = 30_000
# Rows' worth of curvature added to each node, which keeps small leaves near their parents.
RIDGE_ROWS = 5
# The squared z statistic at which a split keeps half of its step. The best of many splits of noise has about this.
CHANCE_GAIN = 12


@dataclass(frozen=True, eq=False)
class DeepTree:
    """For each level, every node's variable and the first rank code on its right; and the value of each leaf."""

    levels: Sequence[tuple[Array, Array]]
    values: Array

    def __call__(self, codes: Array) -> Array:
        """The value at rank codes of shape (variables, n)."""
        node = np.zeros(codes.shape[1], np.intp)
        for variables, cuts in self.levels:
            node = _descend(codes, node, variables, cuts)
        return self.values[node]


def _descend(codes: Array, node: Array, variables: Array, cuts: Array) -> Array:
    rows = codes.shape[1]
    own_code = codes.take(variables[node] * rows + np.arange(rows))
    return 2 * node + (own_code >= cuts[node])


def _rank_codes(x: Features, variables: Sequence[int]) -> Array:
    return np.array([x.code(j) for j in variables])


def _grow(codes: Array, residuals: Residuals, start: int) -> DeepTree:
    """A tree of Newton steps. Each split's step is shrunk by how far its gain exceeds what chance would give."""
    count, rows = codes.shape
    cells = (codes + start) // STRIDE + CELLS * np.arange(count)[:, None]
    weights = [np.tile(values, count) for values in (residuals.pull, residuals.curvature)]
    ridge = RIDGE_ROWS * residuals.curvature.mean() + TINY
    chance = CHANCE_GAIN * residuals.noise + TINY
    node = np.zeros(rows, np.intp)
    values = np.zeros(1)
    levels = []
    for _ in range(DEPTH):
        nodes = len(values)
        index = (cells + node * (count * CELLS)).ravel()
        pull, mass = (np.bincount(index, w, nodes * count * CELLS).reshape(nodes, count, -1).cumsum(2) for w in weights)
        total_mass = mass[:, :1, -1:]
        left_share = (mass + ridge) / (total_mass + 2 * ridge)
        # The left side's pull beyond its share of the node's, and the curvature of that contrast.
        contrast = pull - mass * (pull[:, :1, -1:] / (total_mass + TINY))
        information = left_share * (1 - left_share) * (total_mass + 2 * ridge)
        gains = (contrast**2 / information).reshape(nodes, -1)
        # Rounding would otherwise break ties between equivalent splits, so that units changed the fit.
        best = (gains >= gains.max(1, keepdims=True) * (1 - 1e-9)).argmax(1)
        variables, cell = np.divmod(best, CELLS)
        chosen = (np.arange(nodes), variables, cell)
        gain = gains[np.arange(nodes), best]
        kept = 1 - 1 / (1 + (gain / chance) ** 2)
        gap = kept * contrast[chosen] / information[chosen]
        left = left_share[chosen]
        values = np.column_stack([values + gap * (1 - left), values - gap * left]).ravel()
        levels.append((variables, (cell + 1) * STRIDE - start))
        node = _descend(codes, node, *levels[-1])
    return DeepTree(levels, RATE * values)


def _trees(problem: Problem, t: Array, output: int, variables: Sequence[int], seed: int) -> Iterator[DeepTree]:
    """An endless run of trees, each fitted to what the earlier ones leave."""
    rng = np.random.default_rng(seed)
    codes = _rank_codes(problem.x, variables)
    size = min(int(np.ceil(ROW_SHARE * len(problem))), MOST_ROWS)
    t = t.copy()
    while True:
        rows = np.sort(rng.choice(len(problem), size, replace=False))
        residuals = Residuals.of(problem, t, output)
        tree = _grow(codes.take(rows, 1), residuals[rows], int(rng.integers(STRIDE)))
        t[:, output] += tree(codes)
        yield tree


@dataclass(frozen=True, eq=False)
class Forest:
    """Trees on some variables, whose sum adds to one output."""

    output: int
    variables: Sequence[int]
    trees: Sequence[DeepTree]

    def __call__(self, x: Features) -> Array:
        codes = _rank_codes(x, self.variables)
        return sum((tree(codes) for tree in self.trees), np.zeros(len(x)))


@dataclass(frozen=True, eq=False)
class Trial:
    """The trees that did best on held-out clusters, and the z statistic of their gain there."""

    forest: Forest
    z: float

    @property
    def helps(self) -> bool:
        return self.z > HELPFUL_Z

    def regrown(self, problem: Problem, t: Array, seed: int) -> Forest:
        """On all the rows, from the outputs `t`, with more trees in proportion to the rows."""
        forest = self.forest
        count = len(forest.trees) * PARTS // (PARTS - 1)
        return replace(forest, trees=list(islice(_trees(problem, t, forest.output, forest.variables, seed), count)))


def try_trees(problem: Problem, t: Array, output: int, variables: Sequence[int], seed: int) -> Trial:
    """Boost one output of `t`, of shape (n, k), until the loss on held-out clusters stops falling."""
    held = problem.inner_folds(PARTS, seed) == 0
    if held.all():
        return Trial(Forest(output, variables, []), 0.0)
    test = problem[held]
    test_t = t[held]
    test_codes = _rank_codes(test.x, variables)
    first_loss = best_loss = test.risk.value(test_t)
    trees: list[DeepTree] = []
    best_count = 0
    for tree in islice(_trees(problem[~held], t[~held], output, variables, seed), MOST_TREES):
        trees.append(tree)
        test_t[:, output] += tree(test_codes)
        loss = test.risk.value(test_t)
        if loss.sum() < best_loss.sum():
            best_loss = loss
            best_count = len(trees)
        gain = first_loss - best_loss
        if test.cluster is not None:
            gain = np.bincount(test.cluster, gain)
        z = float(gain.sum() / (np.sqrt(gain @ gain) + TINY))
        hopeless = len(trees) >= PATIENCE and z < min(HOPEFUL_Z * len(trees), HELPFUL_Z)
        if hopeless or len(trees) - best_count >= PATIENCE + best_count // 3:
            break
    return Trial(Forest(output, variables, trees[:best_count]), z)
