"""Rows spread over the partitions of a Dask DataFrame. The same functions run on each partition as run in memory."""

import io
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import cloudpickle
import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd

from orthostat.core.features import Problem
from orthostat.core.rows import R, Rows, S, add
from orthostat.data.columns import as_frame, distinct, is_missing
from orthostat.data.dataset import Dataset, account_for, assemble
from orthostat.data.encoder import Encoder
from orthostat.data.matrix import MOST_COLUMNS
from orthostat.data.roles import Roles
from orthostat.data.sample import Sample, Source
from orthostat.errors import OrthostatError, listing

HELD_ROWS = 200_000
# Partitions' results are merged this many at a time.
FAN_IN = 8


class _WithoutRows(cloudpickle.Pickler):
    """A function may refer to the held sample in passing. Partitions never need it, so it does not travel."""

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, Rows | Sample | Problem):
            return type(None), ()
        return super().reducer_override(obj)


def _shipped(function: Any) -> Any:
    """A node of its own, so that each worker receives it once."""
    buffer = io.BytesIO()
    _WithoutRows(buffer).dump(function)
    return dask.delayed(buffer.getvalue(), traverse=False)


def _apply(shipped: bytes, frame: pd.DataFrame, offset: int) -> Any:
    """Run the steps on one partition; None once no rows are left."""
    value: Any = Source(as_frame(frame), offset + np.arange(len(frame)))
    *steps, last = pickle.loads(shipped)
    for step in steps:
        value = step(value)
        if value is None or not len(value):
            return None
    return last(value)


def _merge(combine: Callable[[Any, Any], Any], *results: Any) -> Any:
    present = [result for result in results if result is not None]
    return reduce(combine, present) if present else None


@dataclass(frozen=True, eq=False)
class Partitions(Rows[R]):
    """Each pass reads the partitions and replays `steps`, so no rows stay in memory but the held sample.

    Attributes:
        frames: Each partition, delayed.
        offsets: The number of each one's first row in the whole.
        share: The share of the rows that are held.
    """

    frames: Sequence[Any]
    offsets: Sequence[int]
    steps: tuple[Callable[[Any], Any], ...] = ()
    share: float = 1.0
    partitioned = True

    @property
    def held_share(self) -> float:
        return self.share

    def map(self, function: Callable[[R], S]) -> "Partitions[S]":
        return Partitions(function(self.held), self.frames, self.offsets, (*self.steps, function), self.share)

    def _tasks(self, function: Callable[[R], Any]) -> list[Any]:
        shipped = _shipped([*self.steps, function])
        return [dask.delayed(_apply)(shipped, frame, offset) for frame, offset in zip(self.frames, self.offsets)]

    def reduce(self, function: Callable[[R], Any], combine: Callable[[Any, Any], Any]) -> Any:
        tasks = self._tasks(function)
        while len(tasks) > 1:
            tasks = [dask.delayed(_merge)(combine, *tasks[i : i + FAN_IN]) for i in range(0, len(tasks), FAN_IN)]
        return tasks[0].compute()

    def sum(self, function: Callable[[R], Any], *, blocks: bool = True) -> Any:
        return self.reduce(lambda record: Rows(record).sum(function, blocks=blocks), add)

    def collect(self, function: Callable[[R], Any]) -> Any:
        empty = function(self.held[:1]).iloc[:0]
        or_empty = dask.delayed(lambda result: empty if result is None else result)
        return dd.from_delayed(list(map(or_empty, self._tasks(function))), meta=empty, verify_meta=False)


def _telling_rows(column: pd.Series, is_factor: bool) -> list[np.intp]:
    """The positions of a gap, and of each level or else of the two extremes and a value between them."""
    gaps = is_missing(column)
    first_gap = gaps.argmax()
    ordered = pd.api.types.is_numeric_dtype(column) or pd.api.types.is_datetime64_any_dtype(column)
    if is_factor or not ordered:
        # No model matrix has room for more levels than this.
        return [first_gap, *np.flatnonzero(~column.duplicated())[: MOST_COLUMNS + 1]]
    if gaps.all():
        return [first_gap]
    between = (column > column.min()) & (column < column.max())
    return [first_gap, column.argmin(), column.argmax(), between.to_numpy(bool, na_value=False).argmax()]


def _witnesses(roles: Roles, frame: pd.DataFrame) -> pd.DataFrame:
    """A few rows that between them show every level, every extreme and every kind of gap."""
    if frame.empty:
        return frame
    factors = roles.modifiers.declared_factors | roles.controls.declared_factors
    if roles.treatment:
        factors |= roles.treatment.declared_factors
    shown = np.zeros(len(frame), bool)
    for name in roles.columns:
        if name not in roles.cluster:
            shown[_telling_rows(frame[name], name in factors)] = True
    return frame[shown]


class Scan(NamedTuple):
    """What a first pass learns of some partitions.

    Attributes:
        lengths: Each one's number of rows.
        kept: The number of usable rows.
        lost: As in `Roles.usable`.
        clusters: The labels of each way of clustering.
    """

    lengths: list[int]
    kept: int
    lost: pd.Series
    witnesses: pd.DataFrame
    clusters: list[pd.Index]


def _scan(roles: Roles, source: Source) -> Scan:
    usable, lost = roles.usable(source.frame)
    frame = source.frame.loc[usable, roles.columns]
    clusters = [distinct(frame[name]) for name in roles.cluster]
    return Scan([len(source.frame)], len(frame), lost, _witnesses(roles, frame), clusters)


def _union(left: pd.Index, right: pd.Index) -> pd.Index:
    """An empty index has no say in the type."""
    if left.empty:
        return right
    return left if right.empty else left.append(right).unique()


def _merge_scans(roles: Roles, left: Scan, right: Scan) -> Scan:
    return Scan(
        lengths=left.lengths + right.lengths,
        kept=left.kept + right.kept,
        lost=left.lost + right.lost,
        witnesses=_witnesses(roles, pd.concat([left.witnesses, right.witnesses], ignore_index=True)),
        clusters=list(map(_union, left.clusters, right.clusters)),
    )


def _draw(roles: Roles, share: float, source: Source) -> list[Source]:
    """The same random rows however they are partitioned."""
    assert source.numbers is not None
    usable, _ = roles.usable(source.frame)
    uniform = pd.util.hash_array(source.numbers + 1) / 2.0**64
    drawn = usable & (uniform <= share)
    return [Source(source.frame[drawn], source.numbers[drawn])] if drawn.any() else []


def _held_rows(roles: Roles, sources: "Partitions[Any]", share: float) -> Source:
    drawn = sources.reduce(partial(_draw, roles, share), add)
    return Source(pd.concat([part.frame for part in drawn]), np.concatenate([part.numbers for part in drawn]))


def _encode(encoder: Encoder, source: Source) -> Sample | None:
    usable, _ = encoder.roles.usable(source.frame)
    return encoder.encode(source, usable) if usable.any() else None


def _learn_encoder(roles: Roles, examples: list[pd.DataFrame], outline: pd.DataFrame, scan: Scan) -> Encoder:
    reference = pd.concat(examples, ignore_index=True)
    # Partitions with different categories lose that type when joined.
    for name in outline[roles.columns].select_dtypes("category"):
        reference[name] = reference[name].astype("category")
    encoder = Encoder(roles, reference, [labels.sort_values() for labels in scan.clusters], rows=scan.kept)
    if encoder.factors:
        names = listing(factor.name for factor in encoder.factors)
        raise OrthostatError(f"A control with over 100 levels, as {names} has, is not available for a Dask DataFrame.")
    return encoder


def build(roles: Roles, data: Any) -> Dataset:
    """Learn the encoding from a random sample plus rows that show every level, so that all partitions agree on it."""
    frames = data.to_delayed()
    # The rows cannot be numbered until the partitions' lengths are known.
    unnumbered: Partitions[Any] = Partitions(None, frames, [0] * len(frames))
    scan: Scan = unnumbered.reduce(partial(_scan, roles), partial(_merge_scans, roles))
    dropped = account_for(scan.lost, scan.kept, roles.missing)

    offsets = np.cumsum([0, *scan.lengths[:-1]]).tolist()
    share = min(HELD_ROWS / scan.kept, 1)
    held = _held_rows(roles, replace(unnumbered, offsets=offsets), share)
    examples = [held.frame[roles.columns]]
    if share < 1:
        examples.append(scan.witnesses)
    encoder = _learn_encoder(roles, examples, as_frame(data._meta), scan)

    sample = encoder.encode(held, np.ones(len(held.frame), bool))
    rows = Partitions(sample, frames, offsets, (partial(_encode, encoder),), len(sample) / scan.kept)
    return assemble(encoder, rows, dropped)


def lazily(function: Callable[[pd.DataFrame], Any], data: Any) -> Any:
    """Map over a Dask DataFrame, keeping its index and divisions."""
    return data.map_partitions(
        lambda frame, shipped: pickle.loads(shipped)(frame), _shipped(function), meta=function(data._meta)
    )
