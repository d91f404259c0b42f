"""One instrument from many: each row's treatment, as they predict it from other rows.

With instruments Z, controls W, and M taking out the controls, row i of fold k gets

    (G t)_i = (M Z)_i' pi_(-k),

where pi_(-k) is the coefficient on Z in the regression of t on Z and W without fold k. The instrument is M G t.

The controls are fitted afresh without the fold, as in Kolesar's UJIVE. If they were taken out once and rows left out
only then, a row's noise would come back through its cell's mean, and bias the estimate towards least squares.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

from orthostat.core.rows import TINY, Array, group_sums
from orthostat.data.sample import Sample
from orthostat.designs.instrument.controls import Controls

# A level's rows are dealt over this many folds, so a row misses at most this share of the others.
FOLDS = 25
# Ridges, as shares of a typical column's sum of squares. The first only makes redundant columns harmless. The second
# steadies a level that few rows outside a fold link to the rest.
SLIGHT = 1e-10
STEADYING = 0.01
# The share of pairs of a level's rows that must lie in different folds for clusters to be left out whole, and for
# cells of the fixed effects to be, which matters less.
APART_FOR_CLUSTERS = 0.25
APART_FOR_CELLS = 0.8
# The controls are taken to fit all of a cluster's shock if they leave less than this share.
LEAST_LEFT = 0.01
# Sums over random signs take about this many instruments times draws, within these numbers of draws.
SIGNED_COLUMNS = 500
FEWEST_DRAWS = 3
MOST_DRAWS = 30
# The most numbers in one batch of draws.
BATCH = 2_000_000


def _solver(gram: sparse.sparray, ridge: Array | float) -> Any:
    steadied = gram + sparse.diags_array(np.broadcast_to(ridge, gram.shape[0]))
    return splu(steadied.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}).solve


def _dealt(unit: Array, level: Array) -> Array:
    """Each row's fold. The units are dealt in turn, in the order of their first level."""
    first_level = np.full(unit.max() + 1, np.inf)
    np.minimum.at(first_level, unit, level.astype(float))
    turn = np.argsort(np.argsort(first_level, kind="stable"))
    return turn[unit] % FOLDS


def _apart(instruments: sparse.csr_array, fold: Array) -> float:
    """The share of the pairs of rows that an instrument links which lie in different folds."""
    by_fold = group_sums(instruments**2, fold, FOLDS).toarray()  # type: ignore[attr-defined]
    mass = by_fold.sum(0)
    return float(1 - ((by_fold**2).sum(0) / (mass + TINY)).sum() / mass.sum())


def _joined(first: Array, second: Array) -> Array:
    """The finest groups that keep the levels of both whole."""
    size = first.max() + second.max() + 2
    links = sparse.coo_array((np.ones(len(first)), (first, second + first.max() + 1)), (size, size))
    return connected_components(links, directed=False)[1][first]


def _folds(sample: Sample, instruments: sparse.csr_array, level: Array) -> tuple[Array, Array | None]:
    """Each row's fold, and any way of clustering whose clusters have instruments of their own.

    Where a judge's cases all lie in one cluster, no other cluster tells of that judge, and only rows can be left out.
    """
    ways = [] if sample.clustering is None else list(sample.clustering.codes.T[:2])
    by_sharing = {_apart(instruments, _dealt(way, level)) > APART_FOR_CLUSTERS: way for way in reversed(ways)}
    unit = by_sharing.get(True, np.arange(len(sample)))
    fold = _dealt(unit, level)
    if sample.absorbed:
        # With whole cells left out, taking out a cell's mean cannot bring a row's own noise back.
        by_cell = _dealt(_joined(unit, sample.absorbed.codes[:, sample.absorbed.sizes.argmax()]), level)
        if _apart(instruments, by_cell) > APART_FOR_CELLS:
            fold = by_cell
    return fold, by_sharing.get(False)


class LeaveOut:
    """M G and its adjoint, which take and give variables by n.

    Args:
        blocks: The instruments, each block n by columns. The first block's levels are spread over the folds.
        count: The number of instruments.

    Attributes:
        instrument: M G t.
        noise: What that leaves of the treatment.
        nesting: Each row's cluster, if its instrument had to come from that cluster's other rows.
        unit: What counts as independent in the first stage: the cluster, or with `nesting` the row.
    """

    def __init__(
        self, sample: Sample, blocks: Sequence[sparse.csr_array], count: int, controls: Controls, treatment: Array
    ) -> None:
        self.count = count
        self.root = np.sqrt(sample.weight)
        scaled = [block * self.root[:, None] for block in blocks]
        scaled = [block / np.sqrt((block**2).sum() / block.shape[1]) for block in scaled]
        self.z = sparse.hstack(scaled, format="csr")
        self.w = controls.columns()
        self.cross = self.w.T @ self.z
        level = blocks[0] @ np.arange(blocks[0].shape[1])
        self.fold, self.nesting = _folds(sample, self.z, level)
        self.unit = np.arange(len(sample)) if sample.cluster is None or self.nesting is not None else sample.cluster

        left = controls.residual(treatment)
        self.instrument = self(left[None])[0]
        slope = (self.instrument * left) @ sample.weight / (self.instrument**2 @ sample.weight + TINY)
        self.noise = left - slope * self.instrument

    def __getstate__(self) -> dict[str, Any]:
        """Factorizations cannot be pickled."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    @cached_property
    def _design(self) -> sparse.csr_array:
        return sparse.hstack([self.z, self.w], format="csr")

    @cached_property
    def _on_controls(self) -> Any:
        return _solver(self.w.T @ self.w, SLIGHT)

    @cached_property
    def _parts(self) -> list[tuple[Array, sparse.csr_array, sparse.csc_array, Any]]:
        """For each fold: its rows, their design and its transpose, and the normal equations of the other rows."""
        gram = self._design.T @ self._design
        ridge = np.repeat([STEADYING, SLIGHT], [self.z.shape[1], self.w.shape[1]])
        parts = []
        for fold in np.unique(self.fold):
            rows = np.flatnonzero(self.fold == fold)
            own = self._design[rows]
            parts.append((rows, own, own.T, _solver(gram - own.T @ own, ridge)))
        return parts

    def _scaled_residual(self, values: Array) -> Array:
        """M values, n by variables."""
        return values - self.w @ self._on_controls(self.w.T @ values)

    def _scaled(self, values: Array) -> Array:
        return self._scaled_residual((values * self.root).T)

    def __call__(self, values: Array) -> Array:
        """M G values."""
        scaled = self._scaled(values)
        totals = self._design.T @ scaled
        predicted = np.empty(scaled.shape)
        for rows, own, transposed, solve in self._parts:
            slopes = solve(totals - transposed @ scaled[rows])[: self.z.shape[1]]
            predicted[rows] = own @ np.vstack([slopes, -self._on_controls(self.cross @ slopes)])
        return self._scaled_residual(predicted).T / self.root

    def adjoint(self, values: Array) -> Array:
        """How far sum w values (M G t) moves with each row's t, for each unit of that row's weight."""
        scaled = self._scaled(values)
        crossed = self.cross.T
        moved = np.empty(scaled.shape)
        total = np.zeros((self._design.shape[1], len(values)))
        for rows, own, transposed, solve in self._parts:
            on_z, on_w = np.split(transposed @ scaled[rows], [self.z.shape[1]])
            coef = solve(np.vstack([on_z - crossed @ self._on_controls(on_w), np.zeros(on_w.shape)]))
            moved[rows] = -(own @ coef)
            total += coef
        return (moved + self._design @ total).T / self.root

    def in_sample(self, values: Array) -> Array:
        """What the instruments add to the controls' fit, with nothing left out."""
        scaled = self._scaled(values)
        coef = _solver(self._design.T @ self._design, SLIGHT)(self._design.T @ scaled)
        return (self._design @ coef).T / self.root

    @cached_property
    def inflation(self) -> Array:
        """For each row, 1 / sqrt(1 - h), where the controls fit a share h of a shock to its `nesting` cluster.

        That is half, for two like judges in a court. Where they fit all of it, no such shock can matter.
        """
        assert self.nesting is not None
        shocks = sparse.csr_array((self.root, (np.arange(len(self.root)), self.nesting)))
        totals = (self.w.T @ shocks).tocsc()
        each = max(BATCH // totals.shape[0], 1)
        batches = (totals[:, start : start + each].toarray() for start in range(0, totals.shape[1], each))
        fitted = np.concatenate([(batch * self._on_controls(batch)).sum(0) for batch in batches])
        left = 1 - fitted / ((shocks**2).sum(0) + TINY)
        return (1 / np.sqrt(np.where(left > LEAST_LEFT, left, 1)))[self.nesting]

    def signs(self, width: int = 1, draws: int = 0) -> Iterator[Array]:
        """A random sign for each unit, always the same, in batches of draws by n that suit `width` variables."""
        draws = draws or int(np.clip(SIGNED_COLUMNS / self.count, FEWEST_DRAWS, MOST_DRAWS))
        each = max(BATCH // (width * len(self.unit)), 1)
        rng = np.random.default_rng(0)
        for start in range(0, draws, each):
            uniform = rng.random((min(each, draws - start), self.unit.max() + 1))
            yield np.where(uniform < 0.5, -1.0, 1.0)[:, self.unit]
