"""A design matrix, with unit-free views of each column that the flexible classes share."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from orthostat.core.risk import Risk
from orthostat.core.rows import TINY, Array, Record, Selection

# Ranks are coded in this many steps, so that any function of one variable is a table of this length.
BINS = 512
# Cells in the even grid that speeds up coding, which is used if none has more than this many bin edges.
GRID = 4096
EDGES_PER_CELL = 4
# The most curves that a variable has beyond its line.
SMOOTH_TERMS = 14
# The prior standard deviation of the j-th cosine among them falls like j to this power. A cubic spline has about 2.
SMOOTHNESS = 1.75
# A variable is skewed if its correlation with its own rank is below this. A normal variable's is 0.98.
SKEWED_CORRELATION = 0.93
# In standard deviations, how far out a value still moves its position.
TAIL = 3
# Rows from which a column's ranks are found.
SUMMARY_ROWS = 30_000
# The most values whose rank codes are kept in advance.
CODED_CELLS = 3_000_000


def skewness(values: Array) -> float:
    return np.mean((values - values.mean()) ** 3) / (values.std() ** 3 + TINY)


class Column:
    """The distribution of one feature. It never sees an outcome, so all folds can share it.

    A table "by rank" has an entry for each of the `BINS` rank codes.

    Attributes:
        bins: The rank codes that occur, in order. Tied values share one.
        edges: The values that part each of those from the next.
        mass: By rank, the share of rows.
        centres: By rank, the mean standardized value.
        periods: For a date, the lengths in days of the cycles that it shows.
    """

    def __init__(self, name: str, values: Array, periods: Sequence[float] = ()) -> None:
        self.name = name
        self.periods = periods
        self.low = float(values.min())
        self.high = float(values.max())
        self.mean = float(values.mean())
        self.sd = float(values.std()) or 1.0
        if len(values) > SUMMARY_ROWS:
            values = np.append(np.random.default_rng(0).choice(values, SUMMARY_ROWS), [self.low, self.high])
        levels, counts = np.unique(values, return_counts=True)
        midranks = np.cumsum(counts) - counts / 2
        bins = (midranks * (BINS / len(values))).astype(np.intp)
        changes = np.flatnonzero(np.diff(bins))
        # Edges lie off-centre between values, so that rounding cannot move a point of a regular grid across one.
        self.edges = levels[changes] + 0.4993 * (levels[changes + 1] - levels[changes])
        self.bins = bins[np.append(changes, -1)]
        self.mass = np.bincount(bins, counts, BINS) / len(values)
        totals = np.bincount(bins, counts * (levels - self.mean) / self.sd, BINS)[self.bins]
        self.centres = np.interp(np.arange(BINS), self.bins, totals / len(values) / self.mass[self.bins])

    def code(self, values: Array) -> Array:
        """The rank of each value, in `BINS` steps."""
        if len(values) < GRID // 2 or self._grid is None:
            return self.bins[np.searchsorted(self.edges, values)]
        below, edges, most = self._grid
        place = below[self._cell(values)]
        for _ in range(most):
            place += values > edges[place]
        return self.bins[place]

    def _cell(self, values: Array) -> Array:
        return np.clip((values - self.low) * (GRID / (self.high - self.low)), 0, GRID).astype(np.intp)

    @cached_property
    def _grid(self) -> tuple[Array, Array, int] | None:
        """The number of edges below each cell of an even grid, the edges, and the most in one cell.

        Where no cell holds many, this beats a binary search severalfold.
        """
        if not len(self.edges):
            return None
        counts = np.bincount(self._cell(self.edges), minlength=GRID + 1)
        if counts.max() > EDGES_PER_CELL:
            return None
        return np.cumsum(counts) - counts, np.append(self.edges, np.inf), counts.max()

    def standardized(self, table: Array) -> Array:
        table = table - self.mass @ table
        return table / (np.sqrt(self.mass @ table**2) or 1.0)

    @cached_property
    def rank(self) -> Array:
        """The rank itself, standardized."""
        return self.standardized(np.arange(BINS, dtype=float))

    @cached_property
    def skewed(self) -> bool:
        return len(self.bins) > 2 and self.mass @ (self.rank * self.centres) < SKEWED_CORRELATION

    @cached_property
    def position(self) -> Array:
        """By rank, half-way between value and rank: skew is tamed, and tails keep some length."""
        return self.standardized(self.rank + np.clip(self.centres, -TAIL, TAIL))

    @cached_property
    def smooth(self) -> tuple[Array, Array]:
        """Orthonormal curves beyond the straight line, a row each, and their variances under a spline prior."""
        # The prior: a parabola and cosines of falling size, on the position scaled to run from 0 to 1.
        occupied = self.position[self.bins]
        unit = np.clip((self.position - occupied[0]) / (np.ptp(occupied) or 1.0), 0, 1)
        order = np.arange(1, SMOOTH_TERMS + 3)[:, None]
        curves = np.vstack([2 * unit**2, np.cos(np.pi * order * unit) / order**SMOOTHNESS])

        # Take out what lines can fit.
        lines = np.vstack([np.ones(BINS), self.centres])
        if self.skewed:
            lines = np.vstack([lines, self.rank])
        root = np.sqrt(self.mass)
        slopes = np.linalg.lstsq((lines * root).T, (curves * root).T)[0]
        curves = curves - slopes.T @ lines

        # The principal components of what is left, largest first.
        variances, rotation = np.linalg.eigh((curves * self.mass) @ curves.T)
        kept = np.flatnonzero(variances > 1e-7)[::-1][:SMOOTH_TERMS]
        return (rotation[:, kept] / np.sqrt(variances[kept])).T @ curves, variances[kept]


@dataclass(frozen=True, eq=False)
class Features(Record):
    """d features of n rows. `values` is d by n, in the data's units, and `columns` has each one's distribution."""

    values: Array
    columns: tuple[Column, ...]
    _codes: dict[int, Array] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, values: Array, names: Sequence[str] | None = None) -> Self:
        names = names or [f"x{j}" for j in range(len(values))]
        return cls(values, tuple(map(Column, names, values)))

    def __len__(self) -> int:
        return self.values.shape[1]

    def __getitem__(self, rows: Selection) -> Self:
        if isinstance(rows, np.ndarray) and rows.dtype == bool:
            rows = np.flatnonzero(rows)
        values = self.values[:, rows] if isinstance(rows, slice) else self.values.take(rows, 1)
        # Another thread may add a code meanwhile, so this walks a copy.
        codes = {j: code[rows] for j, code in list(self._codes.items())}
        return type(self)(values, self.columns, codes)

    @property
    def width(self) -> int:
        return len(self.columns)

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def select(self, chosen: Sequence[int]) -> Self:
        """Some of the features. The leading ones need no copy."""
        are_leading = list(chosen) == list(range(len(chosen)))
        values = self.values[: len(chosen)] if are_leading else self.values[list(chosen)]
        codes = {new: self._codes[j] for new, j in enumerate(chosen) if j in self._codes}
        return type(self)(values, tuple(self.columns[j] for j in chosen), codes)

    def beside(self, other: "Features") -> Self:
        """These features, then others of the same rows."""
        return type(self)(np.vstack([self.values, other.values]), self.columns + other.columns, dict(self._codes))

    def coded(self) -> Self:
        """With rank codes that subsets will share. Many rows are better coded block by block, as needed."""
        if self.values.size > CODED_CELLS:
            return self
        return type(self)(self.values, self.columns, {j: self.code(j) for j in range(self.width)})

    def code(self, j: int) -> Array:
        """Each row's rank code in feature j."""
        if j not in self._codes:
            self._codes[j] = self.columns[j].code(self.values[j])
        return self._codes[j]

    def position(self, j: int) -> Array:
        return self.columns[j].position[self.code(j)]

    def standardized(self, j: int) -> Array:
        return (self.values[j] - self.columns[j].mean) / self.columns[j].sd


@dataclass(frozen=True, eq=False)
class Problem(Record):
    """Features, the risk to minimize over functions of them, and each row's cluster.

    The last `constants` outputs of the risk are held constant. `hint` is a noisy measurement of another function
    of the features, which the solution may well resemble. It is `nonnegative` if it comes from an outcome that is.
    """

    x: Features
    risk: Risk
    cluster: Array | None = None
    constants: int = 0
    hint: Array | None = None
    nonnegative: bool = False

    @property
    def varying(self) -> range:
        """The outputs that may depend on the features."""
        return range(self.risk.outputs - self.constants)

    def inner_folds(self, count: int, seed: int) -> Array:
        """Labels for tuning, which keep clusters whole."""
        units = np.arange(len(self)) if self.cluster is None else np.unique(self.cluster, return_inverse=True)[1]
        return (np.random.default_rng(seed).permutation(units.max() + 1) % count)[units]
