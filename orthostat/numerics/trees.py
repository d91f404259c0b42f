"""Gradient boosting of symmetric trees on any risk."""

from dataclasses import dataclass

import numpy as np

from orthostat.core.features import BINS, Features, Problem
from orthostat.core.rows import Array

TREE_BINS = 64
WIDTH = BINS // TREE_BINS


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
    """Splits as positions in `codes` and coarse cuts, and the Newton step in each leaf."""
    count, n = codes.shape
    cells = codes + (TREE_BINS * np.arange(count))[:, None]
    weights = [np.tile(values, count) for values in (gradient, curvature)]
    leaf, splits = np.zeros(n, np.intp), []
    for level in range(depth):
        index, size = (cells + leaf * (count * TREE_BINS)).ravel(), 2**level * count * TREE_BINS
        pull, mass = (np.bincount(index, w, size).reshape(-1, count, TREE_BINS).cumsum(2) for w in weights)
        gain = (pull**2 / (mass + ridge) + (pull[..., -1:] - pull) ** 2 / (mass[..., -1:] - mass + ridge)).sum(0)
        # Rounding would otherwise break ties between equivalent splits, so that units changed the fit.
        j, cut = divmod(int((gain >= gain.max() * (1 - 1e-9)).argmax()), TREE_BINS)
        splits.append((j, cut + 1))
        leaf = 2 * leaf + (codes[j] > cut)
    return splits, -np.bincount(leaf, gradient, 2**depth) / (np.bincount(leaf, curvature, 2**depth) + ridge)


def boost(
    problem: Problem, t: Array, variables: list[int], seed: int, depth: int, rate: float, rounds: int, patience: int
) -> tuple[list[Tree], float]:
    """Trees that improve on `t`, stopped on held-out clusters, and the z statistic of that improvement."""
    held = problem.inner_folds(4, seed) == 0
    if not variables or held.all():
        return [], 0.0
    rng, train, test = np.random.default_rng(seed), problem[~held], problem[held]
    t, test_t = t[~held], t[held]
    codes = np.array([problem.x.code(j)[~held] // WIDTH for j in variables])
    trees: list[Tree] = []
    start = best = test.risk.value(test_t)
    kept = waited = 0
    for _ in range(rounds):
        for output in problem.varying:
            rows = np.flatnonzero(rng.random(len(train)) < min(0.6, 6000 / len(train)))
            if not len(rows):
                continue
            risk = train.risk[rows]
            curvature = risk.curvature(t[rows])[:, output]
            ridge = 20 * curvature.mean() + 1e-300
            splits, steps = grow(codes[:, rows], risk.gradient(t[rows])[:, output], curvature, depth, ridge)
            trees.append(Tree(output, tuple((variables[j], cut * WIDTH) for j, cut in splits), rate * steps))
            t[:, output] += trees[-1](train.x)
            test_t[:, output] += trees[-1](test.x)
        loss = test.risk.value(test_t)
        best, kept, waited = (loss, len(trees), 0) if loss.sum() < best.sum() else (best, kept, waited + 1)
        if waited >= patience + kept // (8 * len(problem.varying)):
            break
    gain = start - best if test.cluster is None else np.bincount(test.cluster, start - best)
    return trees[:kept], float(gain.sum() / (np.sqrt(gain @ gain) + 1e-300))
