"""Gradient boosting of symmetric trees on any risk.

Each tree takes a Newton step: a leaf's value is -G / (H + ridge), where G and H sum the risk's gradient and curvature
over its rows. A split is chosen to maximize the sum over leaves of G^2 / (H + ridge).
"""

from dataclasses import dataclass
from math import prod

import numpy as np

from orthostat.core.features import BINS, Features, Problem
from orthostat.core.rows import TINY, Array

# A tree cuts at this many ranks of each variable, `WIDTH` rank codes apart.
TREE_BINS = 64
WIDTH = BINS // TREE_BINS
# One of this many parts of the rows is held out to say when to stop.
STOPPING_FOLDS = 4
# Each tree sees at most this share of the training rows, and about this many at most, which bounds its cost.
TREE_SHARE = 0.6
TREE_ROWS = 6000
# The ridge, in rows of average curvature: a leaf of this many rows takes half of its step.
RIDGE_ROWS = 20
# A long run improves slowly, so it gets one more round of patience for this many rounds that it has kept.
ROUNDS_PER_PATIENCE = 8


@dataclass(frozen=True, eq=False)
class Tree:
    """Every node of a level makes the same split: a variable, and the first rank code on its right."""

    output: int
    splits: tuple[tuple[int, int], ...]
    values: Array

    def __call__(self, x: Features) -> Array:
        leaf = np.zeros(len(x), np.intp)
        for j, cut in self.splits:
            leaf = 2 * leaf + (x.code(j) >= cut)
        return self.values[leaf]


def grow(
    codes: Array, gradient: Array, curvature: Array, depth: int, ridge: float
) -> tuple[list[tuple[int, int]], Array]:
    """Splits, as rows of `codes` (variables by n) and coarse cuts, and the Newton step in each leaf."""
    count, n = codes.shape
    cells = codes + (TREE_BINS * np.arange(count))[:, None]
    weights = [np.tile(values, count) for values in (gradient, curvature)]
    leaf = np.zeros(n, np.intp)
    splits = []
    for level in range(depth):
        # G and H on each side of every cut: leaves by variables by cuts.
        shape = (2**level, count, TREE_BINS)
        index = (cells + leaf * (count * TREE_BINS)).ravel()
        left_g, left_h = (np.bincount(index, w, prod(shape)).reshape(shape).cumsum(2) for w in weights)
        right_g = left_g[..., -1:] - left_g
        right_h = left_h[..., -1:] - left_h
        gain = (left_g**2 / (left_h + ridge) + right_g**2 / (right_h + ridge)).sum(0)
        # Rounding would otherwise break ties between equivalent splits, so that units changed the fit.
        first_best = int((gain >= gain.max() * (1 - 1e-9)).argmax())
        j, cut = divmod(first_best, TREE_BINS)
        splits.append((j, cut + 1))
        leaf = 2 * leaf + (codes[j] > cut)
    return splits, -np.bincount(leaf, gradient, 2**depth) / (np.bincount(leaf, curvature, 2**depth) + ridge)


def boost(
    problem: Problem, t: Array, variables: list[int], seed: int, depth: int, rate: float, rounds: int, patience: int
) -> tuple[list[Tree], float]:
    """Trees that improve on the outputs `t`, stopped on held-out clusters, and the z statistic of that improvement."""
    held = problem.inner_folds(STOPPING_FOLDS, seed) == 0
    if not variables or held.all():
        return [], 0.0
    rng = np.random.default_rng(seed)
    train = problem[~held]
    test = problem[held]
    train_t = t[~held]
    test_t = t[held]
    codes = np.array([problem.x.code(j)[~held] // WIDTH for j in variables])
    share = min(TREE_SHARE, TREE_ROWS / len(train))
    trees: list[Tree] = []
    first_loss = best_loss = test.risk.value(test_t)
    kept = waited = 0
    for _ in range(rounds):
        for output in problem.varying:
            rows = np.flatnonzero(rng.random(len(train)) < share)
            if not len(rows):
                continue
            risk = train.risk[rows]
            gradient = risk.gradient(train_t[rows])[:, output]
            curvature = risk.curvature(train_t[rows])[:, output]
            splits, steps = grow(codes[:, rows], gradient, curvature, depth, RIDGE_ROWS * curvature.mean() + TINY)
            tree = Tree(output, tuple((variables[j], cut * WIDTH) for j, cut in splits), rate * steps)
            trees.append(tree)
            train_t[:, output] += tree(train.x)
            test_t[:, output] += tree(test.x)
        loss = test.risk.value(test_t)
        if loss.sum() < best_loss.sum():
            best_loss = loss
            kept = len(trees)
            waited = 0
        else:
            waited += 1
        if waited >= patience + kept // (ROUNDS_PER_PATIENCE * len(problem.varying)):
            break
    gain = first_loss - best_loss
    if test.cluster is not None:
        gain = np.bincount(test.cluster, gain)
    return trees[:kept], float(gain.sum() / (np.sqrt(gain @ gain) + TINY))
