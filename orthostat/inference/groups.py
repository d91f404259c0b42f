"""The average effect in each of some groups."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise
from typing import Any, Self

import numpy as np
import pandas as pd

from orthostat.core.rows import Array
from orthostat.data.columns import distinct, is_missing, require_columns
from orthostat.data.sample import Sample
from orthostat.errors import OrthostatError, listing, require_count, warn
from orthostat.fitting.pipeline import Estimation
from orthostat.fitting.population import Population
from orthostat.inference.averages import projected, require_pretreatment, warn_if_unadjusted
from orthostat.inference.estimates import Estimates
from orthostat.inference.moments import Basis
from orthostat.inference.tidy import labelled

MOST_GROUPS = 200
MOST_COMPARED = 40
MOST_COLUMNS = 5
FEW_VALUES = 10

Reader = Callable[[Sample], pd.Series]
# A design's own estimates from the groups' indicators and labels, or None to project the scores.
Apart = Callable[[Basis, pd.Index], Estimates | None]


@dataclass(frozen=True, eq=False)
class Grouping:
    """One column's groups: each value, or ranges between `cuts`. Missing values are the last group."""

    read: Reader
    labels: list[Any]
    levels: pd.Index
    cuts: Array | None = None

    @classmethod
    def learn(cls, read: Reader, sample: Sample, quantiles: int) -> Self:
        column = read(sample)
        levels = distinct(column)
        if len(levels) <= FEW_VALUES or not pd.api.types.is_numeric_dtype(column):
            return cls(read, [*levels, "(missing)"], levels)
        values = column.to_numpy(float, na_value=np.nan)
        cuts = np.unique(np.nanquantile(values, np.arange(1, quantiles) / quantiles, method="lower"))
        cuts = cuts[cuts < np.nanmax(values)]
        if not len(cuts):
            # Most rows have the highest value, which is then a group against the rest.
            cuts = levels[[-2]].to_numpy(float)
        between = [f"{low:.6g} to {high:.6g}" for low, high in pairwise(cuts)]
        return cls(read, [f"≤ {cuts[0]:.6g}", *between, f"> {cuts[-1]:.6g}", "(missing)"], levels, cuts)

    def codes(self, sample: Sample) -> Array:
        column = self.read(sample)
        if self.cuts is None:
            codes = self.levels.get_indexer(column)
        else:
            codes = np.searchsorted(self.cuts, column.to_numpy(float, na_value=np.nan))
        return np.where(is_missing(column), len(self.labels) - 1, codes)


def _column_reader(name: str) -> Reader:
    return lambda sample: sample.source.frame[name].iloc[sample.position]


def _readers(fit: Estimation, by: Any) -> dict[str, Reader]:
    """`by` names columns, or gives a label for each row of the data."""
    whole = fit.scored.held.source.frame
    if isinstance(by, str) or (isinstance(by, list | tuple) and len(by) <= min(len(whole) - 1, MOST_COLUMNS)):
        names = [by] if isinstance(by, str) else list(by)
        require_columns(whole, names, "`gate`")
        require_pretreatment(fit, names, "gate")
        return {name: _column_reader(name) for name in names}

    fit.require_memory("gate with labels")
    given = pd.Series(by if np.ndim(by) == 1 else [])
    if isinstance(by, pd.Series) and len(by) <= len(whole) and not by.index.equals(whole.index):
        aligned = by.index.is_unique and by.index.isin(whole.index).all()
        given = by.reindex(whole.index) if aligned else given[:0]
    if len(given) != len(whole) or given.isna().all():
        raise OrthostatError(
            f"`by` must name columns, or give a label for each of the {len(whole):,} rows, on their index."
        )
    return {str(given.name or "group"): lambda sample: given.iloc[sample.position]}


def _cell_index(groupings: dict[str, Grouping], cells: Array, shape: Sequence[int]) -> pd.Index:
    codes = np.unravel_index(cells, shape)
    keys = [[grouping.labels[code] for code in own] for grouping, own in zip(groupings.values(), codes)]
    index = pd.MultiIndex.from_arrays(keys, names=list(groupings))
    return index if len(keys) > 1 else pd.Index(keys[0], name=index.names[0])


def gate(
    fit: Estimation, by: Any, quantiles: int, population: Population, apart: Apart = lambda *_: None
) -> tuple[Estimates, Array]:
    """The effect in each group, and its number of rows."""
    require_count("quantiles", quantiles, 2)
    held = fit.scored.held
    loss = fit.loss.averages
    groupings = {name: Grouping.learn(read, held, quantiles) for name, read in _readers(fit, by).items()}
    shape = [len(grouping.labels) for grouping in groupings.values()]
    if np.prod([size - 1 for size in shape]) > MOST_GROUPS:
        raise OrthostatError(f"{listing(groupings)} makes more than {MOST_GROUPS} groups. Merge some first.")

    def cells(sample: Sample) -> Array:
        codes = [grouping.codes(sample) for grouping in groupings.values()]
        if any((code < 0).any() for code in codes):
            raise OrthostatError(
                f"{listing(groupings)} has a group too rare to be found in a Dask DataFrame. Merge it with another."
            )
        return np.ravel_multi_index(codes, shape)

    def tally(sample: Sample) -> tuple[Array, Array]:
        """Rows in each cell, and how many of them push its estimate up and down: contrasts by 2 by cells."""
        cell = cells(sample)
        riesz = loss.scores(sample, loss.populations[-1]).riesz
        pushes = [[np.bincount(cell, column * sign > 0, np.prod(shape)) for sign in (1, -1)] for column in riesz.T]
        return np.bincount(cell, minlength=np.prod(shape)), np.array(pushes)

    counts, pushes = fit.scored.sum(tally, blocks=not held.absorbed)
    present = np.flatnonzero(counts)

    def basis(sample: Sample) -> Array:
        return np.equal.outer(present, cells(sample)) * 1.0

    index = labelled(fit.contrasts, _cell_index(groupings, present, shape))
    estimates = apart(basis, index)
    thin = np.zeros(len(index), bool)
    if estimates is None:
        warn_if_unadjusted(fit, held.source.frame.columns.intersection(list(groupings)), basis)
        estimates = projected(fit, population, basis, index)
        thin |= (pushes[:, :, present].min(1) < 2).ravel()
        if held.cluster is not None:
            spans = pd.Series(held.cluster).groupby(cells(held)).nunique().reindex(present).to_numpy()
            thin |= np.tile(spans < 2, len(pushes))
    thin |= np.isnan(estimates.estimate)
    if thin.any():
        warn(
            f"No effect can be estimated for {listing(estimates.index[thin])}: "
            "too few rows whose treatment differs, too little overlap, or one cluster only."
        )
    return estimates.blanked(thin), np.tile(counts[present], len(pushes))


def pairwise_differences(groups: Estimates, contrasts: list[str]) -> Estimates:
    """Each later group minus each earlier one, within each contrast."""
    count = len(groups.index) // len(contrasts)
    if not 2 <= count <= MOST_COMPARED:
        raise OrthostatError(f"Differences need from 2 to {MOST_COMPARED} groups, and there are {count}.")
    names = groups.index[:count].droplevel(0) if len(contrasts) > 1 else groups.index
    pairs = list(combinations(range(count), 2))
    identity = np.eye(count)
    matrix = np.kron(np.eye(len(contrasts)), [identity[later] - identity[earlier] for earlier, later in pairs])
    index = pd.Index([f"{names[later]} minus {names[earlier]}" for earlier, later in pairs], name="difference")
    return groups.combine(matrix, labelled(contrasts, index))
