"""Exhaustive search for the shallow tree with the greatest total reward, by cumulative histograms."""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from orthostat.core.rows import Array
from orthostat.errors import OrthostatError

MOST_BINS = 256
# Work is counted in array entries touched; about 1e8 take a second.
AFFORDABLE, LIMIT = 5e7, 2e11


@dataclass(frozen=True)
class Node:
    """A leaf has only an `action`. Otherwise rows with `variable` at or below `threshold` go left."""

    action: int = 0
    variable: int = -1
    threshold: float = 0.0
    left: "Node | None" = None
    right: "Node | None" = None

    def actions(self, x: Array) -> Array:
        if self.left is None or self.right is None:
            return np.full(x.shape[1], self.action)
        return np.where(x[self.variable] <= self.threshold, self.left.actions(x), self.right.actions(x))


def shortest_between(low: float, high: float) -> float:
    """A number with few digits, at least `low` and below `high`, so that the printed rule is the rule."""
    for digits in range(1, 18):
        for candidate in (float(f"{(low + high) / 2:.{digits}g}"), float(f"{low:.{digits}g}")):
            if low <= candidate < high:
                return candidate + 0.0
    return low


class Search:
    """`x` has a row per variable. A variable with more than `bins` values is cut at its quantiles."""

    def __init__(self, x: Array, actions: int, depth: int, min_leaf: int, bins: int = MOST_BINS) -> None:
        self.depth, self.min_leaf = depth, min_leaf
        levels = [np.unique(row[:: max(len(row) // 50_000, 1)], return_counts=True) for row in x]

        def work(bins: int) -> float:
            sizes = [min(len(values), bins) for values, _ in levels]
            return actions * (len(x) ** 2 * (x.shape[1] + 5000) + 3 * sum(sizes) ** 2) / 2

        while depth > 1 and bins > 32 and work(bins) > max(AFFORDABLE, 2 * work(0)):
            bins //= 2
        if depth > 1 and work(bins) > LIMIT:
            raise OrthostatError(
                f"Searching {len(x):,} terms at depth {depth} would take hours. Use fewer modifiers, or depth=1."
            )
        self.gaps = []
        for values, counts in levels:
            cuts = np.arange(len(values) - 1)
            if len(values) > bins:
                cuts = np.unique(np.searchsorted(np.cumsum(counts), np.arange(1, bins) * counts.sum() / bins)).clip(
                    max=len(values) - 2
                )
            self.gaps.append(np.array([values[np.unique(cuts)], values[np.unique(cuts) + 1]]))
        self.x, self.sizes = x, [gaps.shape[1] + 1 for gaps in self.gaps]
        self.codes = np.array([np.searchsorted(gaps[0], row) for gaps, row in zip(self.gaps, x)], int).reshape(x.shape)
        self.exact = depth <= 2 or work(bins) * (2 * sum(self.sizes)) ** (depth - 2) <= 6 * AFFORDABLE
        self.note = (
            "exhaustive search" if self.exact else "two-level look-ahead"
        ) + f" over up to {bins} bins for each term"

    def best(self, rewards: Array) -> Node:
        """`rewards` has a column for each action but the first, whose reward is zero."""
        self.tolerance = 1e-12 * np.abs(rewards).sum()
        self.channels = np.vstack([np.ones(len(rewards)), rewards.T])
        return self._grow(np.arange(len(rewards)), self.depth)[1]

    def _cumulative(self, cells: Array, shape: tuple[int, ...], channels: Array) -> Array:
        sums = np.array([np.bincount(cells, channel, np.prod(shape)).reshape(shape) for channel in channels])
        for axis in range(1, sums.ndim):
            np.cumsum(sums, axis, out=sums)
        return sums

    def _worth(self, sums: Array) -> Array:
        worth = np.maximum(sums[1] if len(sums) == 2 else sums[1:].max(0), 0)
        worth[sums[0] < self.min_leaf] = -np.inf
        return worth

    def _root_values(self, rows: Array, depth: int) -> list[Array]:
        """For each variable and cut, the best total below that root, looking at most two levels down."""
        codes, channels = self.codes[:, rows], self.channels[:, rows]
        sides = []
        for code, size in zip(codes, self.sizes):
            below = self._cumulative(code, (size,), channels)
            sides.append(np.array([self._worth(below), self._worth(below[:, -1:] - below)]))
        for a, b in combinations_with_replacement(range(len(codes)), 2) if depth > 1 else ():
            both = self._cumulative(codes[a] * self.sizes[b] + codes[b], (self.sizes[a], self.sizes[b]), channels)
            above = both[:, -1:] - both
            corners = [[self._worth(half), self._worth(half[:, :, -1:] - half)] for half in (both, above)]
            for side in range(2):
                np.maximum(sides[a][side], (corners[side][0] + corners[side][1]).max(1), out=sides[a][side])
                np.maximum(sides[b][side], (corners[0][side] + corners[1][side]).max(0), out=sides[b][side])
        return [side.sum(0) for side in sides]

    def _split(self, rows: Array, j: int, cut: int, depth: int) -> tuple[float, Node]:
        left = self.codes[j, rows] <= cut
        (low_value, low), (high_value, high) = (self._grow(rows[side], depth - 1) for side in (left, ~left))
        threshold = shortest_between(self.x[j, rows[left]].max(), self.x[j, rows[~left]].min())
        return low_value + high_value, low if low == high else Node(0, j, threshold, low, high)

    def _grow(self, rows: Array, depth: int) -> tuple[float, Node]:
        totals = np.append(0, self.channels[1:, rows].sum(1))
        best = float(totals.max()), Node(int(totals.argmax()))
        if not depth or not len(self.x) or len(rows) < 2 * self.min_leaf:
            return best
        values = self._root_values(rows, 1 if self.exact and depth > 2 else depth)
        if self.exact and depth > 2:
            roots = [(j, int(cut)) for j, value in enumerate(values) for cut in np.flatnonzero(np.isfinite(value))]
        else:
            top = max(value.max() for value in values)
            j = next(j for j, value in enumerate(values) if value.max() >= top - self.tolerance)
            roots = [(j, int((values[j] >= top - self.tolerance).argmax()))] if np.isfinite(top) else []
        # A deeper tree must beat a shallower one outright.
        for candidate in [self._grow(rows, depth - 1), *(self._split(rows, j, cut, depth) for j, cut in roots)]:
            best = candidate if candidate[0] > best[0] + self.tolerance else best
        return best
