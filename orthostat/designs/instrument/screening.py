"""Which columns the first stage has: none that is redundant, and curves where it bends."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse, special

from orthostat.core.rows import TINY, Array
from orthostat.data.absorb import is_nested
from orthostat.data.dataset import Dataset
from orthostat.data.sample import Sample
from orthostat.designs.fixed_effects.terms import SELECTION_ROWS
from orthostat.designs.instrument.controls import Controls, lines
from orthostat.designs.instrument.reading import Instrument, Instruments
from orthostat.errors import OrthostatError, listing, warn
from orthostat.inference.curves import natural_spline
from orthostat.inference.sandwich import Influence, errors_of_sums
from orthostat.numerics.least_squares import LeastSquares
from orthostat.numerics.levels import series

# From this many instruments on, they are combined into one.
MANY = 10
# A factor with more columns than this is kept sparse.
MOST_DENSE = 100
# A curve in an instrument has its knots at these quantiles.
KNOTS = np.linspace(0.025, 0.975, 7)
# It is used if it explains this many times what a line does, and chance would do so this seldom.
WORTHWHILE = 1.25
BY_CHANCE = 1e-4
# It is not if the effects from the curve and from the line differ by more than chance would this seldom.
DISAGREEING = 0.01


@dataclass(frozen=True, eq=False)
class Columns:
    """The first stage's instruments.

    Attributes:
        dense: Columns by n, with their `names`. The first `given` are the user's own, and the rest are curves.
        factors: The factors in use, whether or not their columns are in `dense`.
        from_factor: Which of `dense` are theirs.
        curved: The instruments that have curves.
        nested: Whether a factor's levels lie within clusters, which leaves its clustered first stage no variance.
    """

    dense: Array
    names: list[str]
    given: int
    factors: list[Instrument]
    from_factor: Array
    curved: list[str]
    nested: bool

    @property
    def wide(self) -> list[Instrument]:
        return [factor for factor in self.factors if _is_wide(factor)]

    @property
    def count(self) -> int:
        return len(self.dense) + sum(len(factor.names) for factor in self.wide)

    @property
    def many(self) -> bool:
        """Whether they are combined into one before anything else is learned, and get no coefficient each."""
        return self.count >= MANY or self.nested

    def blocks(self, controls: Controls) -> list[sparse.csr_array]:
        """Each n by columns: every level of each factor, and then what the controls leave of each other column."""
        others = [sparse.csr_array(column[:, None]) for column in controls.residual(self.dense[~self.from_factor])]
        return [factor.indicators for factor in self.factors] + others

    @classmethod
    def screen(cls, dataset: Dataset, instruments: Instruments, bends: bool) -> Self:
        """With `bends`, an instrument gets a curve if the treatment clearly follows one."""
        sample = dataset.rows.held
        controls = Controls(sample, lines(sample), levels=True)
        owners = [one for one in instruments.each for _ in _tried_names(one)]
        names = [name for one in instruments.each for name in _tried_names(one)]
        tried = np.vstack([_tried(one) for one in instruments.each])
        kept = LeastSquares(controls.residual(tried), sample.weight).kept
        _account_for(dataset, names, tried, kept)

        used = list(dict.fromkeys(owners[j] for j in np.flatnonzero(kept)))
        narrow = [j for j in np.flatnonzero(kept) if not _is_wide(owners[j])]
        dense = tried[narrow]
        names = [names[j] for j in narrow]
        curved = []
        search = _CurveSearch(sample)
        for one in used:
            if bends and one.levels is None and len(curve := search(one.values, dense)):
                dense = np.vstack([dense, curve])
                names += [f"{one.name}, curve {j + 1}" for j in range(len(curve))]
                curved.append(one.name)
        from_factor = np.zeros(len(dense), bool)
        from_factor[: len(narrow)] = [owners[j].levels is not None for j in narrow]
        factors = [one for one in used if one.levels is not None]
        ways = [] if sample.clustering is None else list(sample.clustering.codes.T[:2])
        nested = any(is_nested(factor.values, way) for factor in factors for way in ways)
        return cls(dense, names, len(narrow), factors, from_factor, curved, nested)


def _is_wide(instrument: Instrument) -> bool:
    return instrument.levels is not None and len(instrument.levels) - 1 > MOST_DENSE


def _tried_names(instrument: Instrument) -> list[str]:
    return [instrument.name] if _is_wide(instrument) else instrument.names


def _tried(instrument: Instrument) -> Array:
    """Its columns. A random sum of them stands for a wide factor's: that is redundant only if they all are."""
    if not _is_wide(instrument):
        return instrument.dense()
    return np.random.default_rng(0).normal(size=instrument.values.max() + 1)[instrument.values][None]


def _account_for(dataset: Dataset, names: list[str], tried: Array, kept: Array) -> None:
    sample = dataset.rows.held
    absorbed = listing(map(str, dataset.roles.effects))
    if not kept.any() and sample.absorbed and not sample.within(tried).any():
        raise OrthostatError(f"The instrument does not vary within {absorbed}, so the fixed effects absorb it.")
    if not kept.any():
        raise OrthostatError(
            "The covariates determine the instrument, so it cannot identify anything. Remove one or the other."
        )
    if not kept.all():
        others = ["earlier ones"]
        if sample.x.width or sample.levels is not None:
            others.append("the covariates")
        if sample.absorbed:
            others.append(f"the fixed effects of {absorbed}")
        dropped = listing(name for name, used in zip(names, kept) if not used)
        warn(f"Dropped the instrument {dropped}: a combination of {' and '.join(others)}.")


class _CurveSearch:
    """Judges curves in the instruments, on some of the rows if they are many."""

    def __init__(self, whole: Sample) -> None:
        self.sample = whole.some(SELECTION_ROWS)
        self.rows = np.searchsorted(whole.position, self.sample.position)

    @cached_property
    def controls(self) -> Controls:
        """They bend too, so that a curve in the instrument is not credited with one in the covariates."""
        straight = lines(self.sample)
        return Controls(self.sample, series(self.sample.x, rich=True) if len(straight) else straight, levels=True)

    def __call__(self, values: Array, earlier: Array) -> Array:
        """A natural spline's columns beyond the `earlier` ones; none, if it adds little or changes the effect."""
        knots = np.unique(np.quantile(values, KNOTS, method="nearest"))
        if len(knots) < 3:
            return earlier[:0]
        # The constant and the line make two of its columns redundant, and the last only marks missing values.
        spline = natural_spline(knots, values)[1:-2]
        return spline[self._worth_adding(spline[:, self.rows], earlier[:, self.rows])]

    def _worth_adding(self, spline: Array, earlier: Array) -> Array:
        """All of the columns that are not redundant, or none."""
        sample = self.sample
        first_stage = LeastSquares(self.controls.residual(np.vstack([earlier, spline])), sample.weight)
        added = first_stage.kept[len(earlier) :]
        treatment = self.controls.residual(sample.t * 1.0)
        left = first_stage.residual(treatment)
        left_by_lines = LeastSquares(first_stage.design[: len(earlier)], sample.weight).residual(treatment)
        explained, explained_by_lines = (treatment**2 - np.array([left, left_by_lines]) ** 2) @ sample.weight
        if not added.any() or explained < WORTHWHILE * explained_by_lines:
            return np.zeros_like(added)

        # A score test, whose residuals are the lines', so that a few far rows cannot make a curve look certain.
        pull = first_stage.pull(slice(len(earlier), None))[added]
        influence = Influence.given(sample, (pull * left_by_lines).T, fitted=self.controls.parameters + len(earlier))
        coef = pull @ treatment
        statistic = coef @ np.linalg.pinv(influence.covariance()[0]) @ coef
        is_real = special.chdtrc(added.sum(), statistic) < BY_CHANCE
        return added & (is_real and self._agree(treatment - left, treatment - left_by_lines, treatment))

    def _agree(self, by_curve: Array, by_lines: Array, treatment: Array) -> bool:
        """Hausman's test that two predictions of the treatment give the same effect, however weak the lines are.

        An instrument such as exposure times a shock is valid as a line, but a curve in it also tells of the exposure.
        """
        weight = self.sample.weight
        outcome = self.controls.residual(self.sample.y * 1.0)
        per_unit = by_curve * weight / (by_curve * weight @ treatment)
        residual = outcome - (per_unit @ outcome) * treatment
        contrast = by_lines * weight - (by_lines * weight @ treatment) * per_unit
        error = errors_of_sums(self.sample, (contrast * residual)[:, None]).item()
        return bool(special.chdtrc(1, (contrast @ residual / (error + TINY)) ** 2) > DISAGREEING)
