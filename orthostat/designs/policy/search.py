"""Exhaustive search for the shallow tree with the greatest total reward, by cumulative histograms."""

from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from orthostat.core.rows import Array
from orthostat.errors import OrthostatError

MOST_BINS = 256
FEWEST_BINS = 32
# Bins are placed from a stride through the data that leaves at least this many rows.
BINNING_ROWS = 50_000
# Work is counted in array entries touched; about 1e8 take a second.
AFFORDABLE_WORK = 5e7
MOST_EXHAUSTIVE_WORK = 3e8
MOST_WORK = 2e11
WORK_PER_HISTOGRAM = 5000


@dataclass(frozen=True)
class Node:
    """A leaf has only an `action`. Otherwise rows with `variable` at or below `threshold` go left."""

    action: int = 0
    variable: int = -1
    threshold: float = 0.0
    left: "Node | None" = None
    right: "Node | None" = None

    def actions(self, x: Array) -> Array:
        """The action (n,) for each column of `x` (d, n)."""
        if self.left is None or self.right is None:
            return np.full(x.shape[1], self.action)
        goes_left = x[self.variable] <= self.threshold
        return np.where(goes_left, self.left.actions(x), self.right.actions(x))


class _Candidate(NamedTuple):
    reward: float
    tree: Node


def shortest_between(low: float, high: float) -> float:
    """A number with few digits, at least `low` and below `high`, so that the printed rule is the rule."""
    middle = (low + high) / 2
    for digits in range(1, 18):
        for value in (middle, low):
            rounded = float(f"{value:.{digits}g}")
            if low <= rounded < high:
                return rounded + 0.0  # Never -0.0.
    return low


def _bin_tops(values: Array, counts: Array, bins: int) -> Array:
    """The largest value in each bin but the last, given the sorted distinct `values` and their `counts`."""
    if len(values) <= bins:
        return values[:-1]
    ranks = np.arange(1, bins) * counts.sum() / bins
    positions = np.searchsorted(np.cumsum(counts), ranks)
    return values[np.unique(positions.clip(max=len(values) - 2))]


def _cumulative_sums(cells: Array, shape: tuple[int, ...], tallies: Array) -> Array:
    """Each tally's sum (actions, *shape) over the rows at or below each cell, along every axis."""
    histograms = [np.bincount(cells, tally, np.prod(shape)).reshape(shape) for tally in tallies]
    sums = np.array(histograms)
    for axis in range(1, sums.ndim):
        np.cumsum(sums, axis, out=sums)
    return sums


class TreeSearch:
    """Maximize sum_i reward_i(tree(x_i)) over trees of at most `depth` levels with `min_leaf` rows in every leaf.

    `x` is (d, n). A variable with more than `bins` values is cut at its quantiles. Two levels are solved at once from
    the histogram of each pair of variables. A deeper tree tries every root if that is affordable, and otherwise takes
    the root of the best two-level tree.

    Attributes:
        codes: Each row's bin, (d, n).
        sizes: Each variable's number of bins.
        exhaustive: Whether the result is the best of all trees on these bins.
        note: How the search is done, in words.
    """

    def __init__(self, x: Array, actions: int, depth: int, min_leaf: int, bins: int = MOST_BINS) -> None:
        self.x = x
        self.depth = depth
        self.min_leaf = min_leaf
        variables, rows = x.shape
        stride = max(rows // BINNING_ROWS, 1)
        levels = [np.unique(variable[::stride], return_counts=True) for variable in x]

        def two_level_work(bins: int) -> float:
            filling = variables**2 * (rows + WORK_PER_HISTOGRAM)
            all_bins = sum(min(len(values), bins) for values, _ in levels)
            scanning = 3 * all_bins**2
            return actions * (filling + scanning) / 2

        if depth > 1:
            # Fewer bins save little once filling the histograms is half of the work.
            allowed = max(AFFORDABLE_WORK, 2 * two_level_work(0))
            while bins > FEWEST_BINS and two_level_work(bins) > allowed:
                bins //= 2
            if two_level_work(bins) > MOST_WORK:
                raise OrthostatError(
                    f"Searching {variables:,} terms at depth {depth} would take hours. Use fewer modifiers, or depth=1."
                )

        tops = [_bin_tops(values, counts, bins) for values, counts in levels]
        self.sizes = [len(top) + 1 for top in tops]
        codes = [np.searchsorted(top, variable) for top, variable in zip(tops, x)]
        self.codes = np.array(codes, int).reshape(x.shape)

        # Each level beyond the second repeats the work on both sides of every cut.
        repeats = (2 * sum(self.sizes)) ** max(depth - 2, 0)
        self.exhaustive = depth <= 2 or two_level_work(bins) * repeats <= MOST_EXHAUSTIVE_WORK
        method = "exhaustive search" if self.exhaustive else "two-level look-ahead"
        self.note = f"{method} over up to {bins} bins for each term"

    def best(self, rewards: Array) -> Node:
        """`rewards` is (n, actions - 1): the first action's reward is zero."""
        self._tolerance = 1e-12 * np.abs(rewards).sum()
        # What is summed over a leaf, (actions, n): a count, and then the rewards.
        self._tallies = np.vstack([np.ones(len(rewards)), rewards.T])
        return self._grow(np.arange(len(rewards)), self.depth).tree

    def _leaf_rewards(self, sums: Array) -> Array:
        """The best action's reward for leaves with these sums of the tallies, or -inf where they are too small."""
        counts = sums[0]
        # With one reward there is no maximum to take, which saves a copy in the innermost loop.
        best_other = sums[1] if len(sums) == 2 else sums[1:].max(0)
        rewards = np.maximum(best_other, 0)
        rewards[counts < self.min_leaf] = -np.inf
        return rewards

    def _leaf_pair(self, below: Array) -> tuple[Array, Array]:
        """The rewards of the leaves below and above each cut, from sums that are cumulative along the last axis."""
        above = below[..., -1:] - below
        return self._leaf_rewards(below), self._leaf_rewards(above)

    def _root_rewards(self, rows: Array, two_levels: bool) -> list[Array]:
        """For each variable, the best total (bins,) of a tree of one or two levels whose root is at each cut."""
        codes = self.codes[:, rows]
        tallies = self._tallies[:, rows]
        # sides[a] is (2, bins): the best total so far to the left and to the right of each cut of variable a.
        sides = []
        for code, size in zip(codes, self.sizes):
            below = _cumulative_sums(code, (size,), tallies)
            sides.append(np.array(self._leaf_pair(below)))
        if two_levels:
            for a, b in combinations_with_replacement(range(len(codes)), 2):
                cells = codes[a] * self.sizes[b] + codes[b]
                below_a = _cumulative_sums(cells, (self.sizes[a], self.sizes[b]), tallies)
                above_a = below_a[:, -1:] - below_a
                # quadrants[side of a][side of b] is (bins of a, bins of b), and serves either variable as the root.
                quadrants = self._leaf_pair(below_a), self._leaf_pair(above_a)
                for side in range(2):
                    split_by_b = (quadrants[side][0] + quadrants[side][1]).max(1)
                    split_by_a = (quadrants[0][side] + quadrants[1][side]).max(0)
                    sides[a][side] = np.maximum(sides[a][side], split_by_b)
                    sides[b][side] = np.maximum(sides[b][side], split_by_a)
        return [side.sum(0) for side in sides]

    def _roots(self, rows: Array, depth: int) -> list[tuple[int, int]]:
        """The variable and cut of each root worth growing a tree from."""
        if self.exhaustive and depth > 2:
            feasible = [np.flatnonzero(np.isfinite(rewards)) for rewards in self._root_rewards(rows, two_levels=False)]
            return [(variable, int(cut)) for variable, cuts in enumerate(feasible) for cut in cuts]
        totals = self._root_rewards(rows, two_levels=depth > 1)
        top = max(rewards.max() for rewards in totals)
        if not np.isfinite(top):
            return []
        # Ties go to the first variable and its first cut, whatever the rounding.
        good_enough = top - self._tolerance
        variable = next(j for j, rewards in enumerate(totals) if rewards.max() >= good_enough)
        cut = int(np.argmax(totals[variable] >= good_enough))
        return [(variable, cut)]

    def _split(self, rows: Array, variable: int, cut: int, depth: int) -> _Candidate:
        """The best tree with this root."""
        goes_left = self.codes[variable, rows] <= cut
        left_rows = rows[goes_left]
        right_rows = rows[~goes_left]
        left = self._grow(left_rows, depth - 1)
        right = self._grow(right_rows, depth - 1)
        reward = left.reward + right.reward
        if left.tree == right.tree:
            return _Candidate(reward, left.tree)
        threshold = shortest_between(self.x[variable, left_rows].max(), self.x[variable, right_rows].min())
        return _Candidate(reward, Node(variable=variable, threshold=threshold, left=left.tree, right=right.tree))

    def _grow(self, rows: Array, depth: int) -> _Candidate:
        """The best tree for these rows."""
        by_action = np.append(0, self._tallies[1:, rows].sum(1))
        best = _Candidate(float(by_action.max()), Node(int(by_action.argmax())))
        if depth == 0 or len(self.x) == 0 or len(rows) < 2 * self.min_leaf:
            return best
        shallower = self._grow(rows, depth - 1)
        deeper = [self._split(rows, variable, cut, depth) for variable, cut in self._roots(rows, depth)]
        # A deeper tree must beat a shallower one outright.
        for candidate in [shallower, *deeper]:
            if candidate.reward > best.reward + self._tolerance:
                best = candidate
        return best
