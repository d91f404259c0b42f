"""Rows spread over the partitions of a Dask DataFrame. The same functions run on each partition as run in memory."""

import io
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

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
from orthostat.data.roles import Roles
from orthostat.data.sample import Sample, Source
from orthostat.errors import OrthostatError, listing

HELD_ROWS = 200_000
FAN_IN = 8


class _WithoutRows(cloudpickle.Pickler):
    """A function may refer to the held sample in passing. Partitions never need it, so it does not travel."""

    def reducer_override(self, obj: Any) -> Any:
        return (type(None), ()) if isinstance(obj, Rows | Sample | Problem) else super().reducer_override(obj)


def _shipped(function: Any) -> Any:
    """A node of its own, so that each worker receives it once."""
    _WithoutRows(buffer := io.BytesIO()).dump(function)
    return dask.delayed(buffer.getvalue(), traverse=False)


def _apply(shipped: bytes, frame: pd.DataFrame, offset: int) -> Any:
    """Run the steps on one partition; None once no rows are left."""
    value: Any = Source(as_frame(frame), offset + np.arange(len(frame)))
    *steps, last = pickle.loads(shipped)
    for step in steps:
        if (value := step(value)) is None or not len(value):
            return None
    return last(value)


def _merge(combine: Callable[[Any, Any], Any], *results: Any) -> Any:
    present = [result for result in results if result is not None]
    return reduce(combine, present) if present else None


@dataclass(frozen=True, eq=False)
class Partitions(Rows[R]):
    """Each pass reads the partitions and replays `steps`, so no rows stay in memory but the held sample."""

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
        meta = function(self.held[:1]).iloc[:0]
        tasks = [
            dask.delayed(lambda result: meta if result is None else result)(task) for task in self._tasks(function)
        ]
        return dd.from_delayed(tasks, meta=meta, verify_meta=False)


def _witnesses(roles: Roles, frame: pd.DataFrame) -> pd.DataFrame:
    """A few rows that between them show every level, every extreme and every kind of gap."""
    declared = roles.modifiers.declared_factors | roles.controls.declared_factors
    declared |= roles.treatment.declared_factors if roles.treatment else set()
    shown = np.zeros(len(frame), bool)
    for name in [name for name in roles.columns if name not in roles.cluster and len(frame)]:
        column, gaps = frame[name], is_missing(frame[name])
        shown[gaps.argmax()] = True
        if name in declared or not (
            pd.api.types.is_numeric_dtype(column) or pd.api.types.is_datetime64_any_dtype(column)
        ):
            shown[np.flatnonzero(~column.duplicated())[:5001]] = True
        elif not gaps.all():
            inner = ((column > column.min()) & (column < column.max())).to_numpy(bool, na_value=False)
            shown[[column.argmin(), column.argmax(), inner.argmax()]] = True
    return frame[shown]


def _scan(roles: Roles, source: Source) -> tuple:
    usable, lost = roles.usable(source.frame)
    frame = source.frame.loc[usable, roles.columns]
    return (
        [len(source.frame)],
        len(frame),
        lost,
        _witnesses(roles, frame),
        [distinct(frame[name]) for name in roles.cluster],
    )


def _merge_scans(roles: Roles, left: tuple, right: tuple) -> tuple:
    witnesses = _witnesses(roles, pd.concat([left[3], right[3]], ignore_index=True))
    clusters = [a.append(b).unique() if len(a) and len(b) else a if len(a) else b for a, b in zip(left[4], right[4])]
    return *add(left[:3], right[:3]), witnesses, clusters


def _draw(roles: Roles, share: float, source: Source) -> list[Source]:
    """The same random rows however they are partitioned."""
    assert source.numbers is not None
    drawn = roles.usable(source.frame)[0] & (pd.util.hash_array(source.numbers + 1) / 2.0**64 <= share)
    return [Source(source.frame[drawn], source.numbers[drawn])] if drawn.any() else []


def _encode(encoder: Encoder, source: Source) -> Sample | None:
    usable = encoder.roles.usable(source.frame)[0]
    return encoder.encode(source, usable) if usable.any() else None


def build(roles: Roles, data: Any) -> Dataset:
    """Learn the encoding from a random sample plus rows that show every level, so that all partitions agree on it."""
    frames = data.to_delayed()
    sources: Any = Partitions(None, frames, [0] * len(frames))
    lengths, kept, lost, witnesses, clusters = sources.reduce(partial(_scan, roles), partial(_merge_scans, roles))
    dropped = account_for(lost, kept, roles.missing)
    offsets, share = np.cumsum([0, *lengths[:-1]]).tolist(), min(HELD_ROWS / kept, 1)
    drawn = Partitions(None, frames, offsets).reduce(partial(_draw, roles, share), add)  # type: ignore[type-var]
    held = Source(pd.concat([part.frame for part in drawn]), np.concatenate([part.numbers for part in drawn]))
    reference = pd.concat([held.frame[roles.columns], *([witnesses] if share < 1 else [])], ignore_index=True)
    # Partitions with different categories lose that type when joined.
    for name in as_frame(data._meta)[roles.columns].select_dtypes("category"):
        reference[name] = reference[name].astype("category")
    encoder = Encoder(roles, reference, [levels.sort_values() for levels in clusters], rows=kept)
    if encoder.factors:
        names = listing(factor.name for factor in encoder.factors)
        raise OrthostatError(f"A control with over 100 levels, as {names} has, is not available for a Dask DataFrame.")
    sample = encoder.encode(held, np.ones(len(held.frame), bool))
    return assemble(
        encoder, Partitions(sample, frames, offsets, (partial(_encode, encoder),), len(sample) / kept), dropped
    )


def lazily(function: Callable[[pd.DataFrame], Any], data: Any) -> Any:
    """Map over a Dask DataFrame, keeping its index and divisions."""
    return data.map_partitions(
        lambda frame, shipped: pickle.loads(shipped)(frame), _shipped(function), meta=function(data._meta)
    )
