"""A design matrix, with unit-free views of each column that the flexible classes share."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from orthostat.core.risk import Risk
from orthostat.core.rows import Array, Record, Selection

BINS = 512
GRID = 4096
SMOOTH_TERMS = 14
SUMMARY_ROWS = 30_000
CODED_CELLS = 3_000_000


class Column:
    """The distribution of one feature. It never sees an outcome, so all folds can share it."""

    def __init__(self, name: str, values: Array) -> None:
        self.name = name
        self.low, self.high = float(values.min()), float(values.max())
        self.mean, self.sd = float(values.mean()), float(values.std()) or 1.0
        if len(values) > SUMMARY_ROWS:
            values = np.append(np.random.default_rng(0).choice(values, SUMMARY_ROWS), [self.low, self.high])
        levels, counts = np.unique(values, return_counts=True)
        bins = ((np.cumsum(counts) - counts / 2) * (BINS / len(values))).astype(np.intp)
        changes = np.flatnonzero(np.diff(bins))
        # Edges lie off-centre between values, so that rounding cannot move a point of a regular grid across one.
        self.edges = levels[changes] + 0.4993 * (levels[changes + 1] - levels[changes])
        self.bins = bins[np.append(changes, -1)]
        self.mass = np.bincount(bins, counts, BINS) / len(values)
        centres = np.bincount(bins, counts * (levels - self.mean) / self.sd, BINS)[self.bins]
        self.centres = np.interp(np.arange(BINS), self.bins, centres / len(values) / self.mass[self.bins])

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
        """Edges below each cell of an even grid. Where no cell holds many, this beats a binary search severalfold."""
        counts = np.bincount(self._cell(self.edges), minlength=GRID + 1) if len(self.edges) else None
        if counts is None or counts.max() > 4:
            return None
        return np.cumsum(counts) - counts, np.append(self.edges, np.inf), counts.max()

    def _standardized(self, table: Array) -> Array:
        table = table - self.mass @ table
        return table / (np.sqrt(self.mass @ table**2) or 1.0)

    @cached_property
    def rank(self) -> Array:
        return self._standardized(np.arange(BINS, dtype=float))

    @cached_property
    def skewed(self) -> bool:
        return len(self.bins) > 2 and self.mass @ (self.rank * self.centres) < 0.93

    @cached_property
    def position(self) -> Array:
        """Half-way between value and rank: skew is tamed, and tails keep some length."""
        return self._standardized(self.rank + np.clip(self.centres, -3, 3))

    @cached_property
    def smooth(self) -> tuple[Array, Array]:
        """Orthonormal curves beyond the straight line, a row each, and their variances under a spline prior."""
        position = self.position[self.bins]
        unit = np.clip((self.position - position[0]) / (np.ptp(position) or 1.0), 0, 1)
        order = np.arange(1, SMOOTH_TERMS + 3)[:, None]
        curves = np.vstack([2 * unit**2, np.cos(np.pi * order * unit) / order**1.75])
        lines = np.vstack([np.ones(BINS), self.centres, *([self.rank] if self.skewed else [])])
        root = np.sqrt(self.mass)
        curves = curves - np.linalg.lstsq((lines * root).T, (curves * root).T)[0].T @ lines
        variances, rotation = np.linalg.eigh((curves * self.mass) @ curves.T)
        kept = np.flatnonzero(variances > 1e-7)[::-1][:SMOOTH_TERMS]
        return (rotation[:, kept] / np.sqrt(variances[kept])).T @ curves, variances[kept]


@dataclass(frozen=True, eq=False)
class Features(Record):
    """`values` has a row per column, in the data's units."""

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
        rows = np.flatnonzero(rows) if isinstance(rows, np.ndarray) and rows.dtype == bool else rows
        values = self.values[:, rows] if isinstance(rows, slice) else self.values.take(rows, 1)
        return type(self)(values, self.columns, {j: code[rows] for j, code in list(self._codes.items())})

    @property
    def width(self) -> int:
        return len(self.columns)

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def select(self, chosen: Sequence[int]) -> Self:
        values = self.values[: len(chosen)] if list(chosen) == list(range(len(chosen))) else self.values[list(chosen)]
        codes = {new: self._codes[j] for new, j in enumerate(chosen) if j in self._codes}
        return type(self)(values, tuple(self.columns[j] for j in chosen), codes)

    def beside(self, other: "Features") -> Self:
        return type(self)(np.vstack([self.values, other.values]), self.columns + other.columns, dict(self._codes))

    def coded(self) -> Self:
        """With rank codes that subsets will share. Many rows are better coded block by block, as needed."""
        if self.values.size > CODED_CELLS:
            return self
        return type(self)(self.values, self.columns, {j: self.code(j) for j in range(self.width)})

    def code(self, j: int) -> Array:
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
    of the features, which the solution may well resemble.
    """

    x: Features
    risk: Risk
    cluster: Array | None = None
    constants: int = 0
    hint: Array | None = None

    @property
    def varying(self) -> range:
        return range(self.risk.outputs - self.constants)

    def inner_folds(self, count: int, seed: int) -> Array:
        """Labels for tuning, which keep clusters whole."""
        units = np.arange(len(self)) if self.cluster is None else np.unique(self.cluster, return_inverse=True)[1]
        return (np.random.default_rng(seed).permutation(units.max() + 1) % count)[units]
