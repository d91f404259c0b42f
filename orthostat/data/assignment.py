"""Instruments, and known probabilities of assignment."""

from collections.abc import Mapping
from numbers import Real

import numpy as np
import pandas as pd

from orthostat.core.rows import Array
from orthostat.data.columns import Variable, distinct
from orthostat.data.roles import Roles, numbers
from orthostat.data.sample import Sample
from orthostat.data.treatment import Treatment, baseline_first
from orthostat.errors import OrthostatError, listing

MOST_INSTRUMENTS = 100


class Instruments:
    """One two-valued instrument has `arms`. Otherwise each is a number, or a factor with a column for each level."""

    def __init__(self, roles: Roles, frame: pd.DataFrame) -> None:
        values = {name: distinct(frame[name]) for name in roles.instruments}
        for name, levels in values.items():
            if len(levels) < 2:
                raise OrthostatError(f"The instrument {name!r} has the same value in every row.")
        self.arms, self.factors = None, {}
        if [len(levels) for levels in values.values()] == [2]:
            ((name, levels),) = values.items()
            # Which arm comes first matters only to a known propensity.
            ordered = isinstance(roles.propensity, Mapping | None)
            self.arms = Treatment(
                name, name, None, levels if ordered else baseline_first(name, frame[name], levels, None, "propensity")
            )
        else:
            self.factors = {
                name: levels for name, levels in values.items() if not Variable.learn(frame[name], ()).numeric
            }
        self.names = roles.instruments
        self.count = len(self.names) + sum(len(levels) - 2 for levels in self.factors.values())
        if self.count > MOST_INSTRUMENTS:
            raise OrthostatError(f"The instruments make {self.count:,} columns, and the limit is {MOST_INSTRUMENTS}.")

    def encode(self, frame: pd.DataFrame) -> Array:
        if self.arms:
            return self.arms.encode(frame)[:, None]
        indicators = {
            name: np.eye(len(levels))[levels.get_indexer(frame[name]), 1:] for name, levels in self.factors.items()
        }
        return np.column_stack(
            [indicators[name] if name in indicators else numbers(frame, name, "instrument") for name in self.names]
        )


def known_propensity(roles: Roles, assigned: Treatment | None, frame: pd.DataFrame) -> Array:
    """A column for each arm of whatever was `assigned`: the instrument if there is one, or else the treatment."""
    given = roles.propensity
    if not assigned or assigned.arms is None or roles.absorb:
        raise OrthostatError(
            "`propensity` needs a treatment with arms, or else one binary instrument, "
            "and cannot be combined with `absorb`."
        )
    reversed_order = (
        not isinstance(assigned.arms[0], str)
        and roles.baseline is not None
        and not assigned.arms.is_monotonic_increasing
    )
    if not isinstance(given, Mapping) and (assigned.count > 2 or reversed_order):
        raise OrthostatError(f"Give `propensity` as a dict by arm, to say which of {listing(assigned.arms)} it is for.")
    entries = assigned.per_arm("propensity", given) if isinstance(given, Mapping) else [None, given]
    if not all(isinstance(entry, str | Real | None) for entry in entries) or entries.count(None) > 1:
        raise OrthostatError("`propensity` takes a number or a column name for each arm, or for all but one.")
    columns = [
        numbers(frame, e, "propensity") if isinstance(e, str) else np.full(len(frame), e or 0.0) for e in entries
    ]
    if None in entries:
        columns[entries.index(None)] = 1 - np.sum(columns, axis=0)
    known = np.column_stack(columns)
    if count := (~((known > 0) & (known < 1)).all(1) | (np.abs(known.sum(1) - 1) > 1e-2)).sum():
        raise OrthostatError(f"`propensity` must lie strictly between 0 and 1 and sum to 1; {count:,} rows do not.")
    return known


def require_plausible(assigned: Treatment, sample: Sample) -> None:
    """Refuse stated probabilities that the arms plainly did not follow, as when they are for the wrong arm."""
    assert assigned.arms is not None
    arm = sample.values["instruments"][:, 0] if "instruments" in sample.values else sample.t
    units = np.arange(len(sample)) if sample.cluster is None else sample.cluster
    for code, stated in enumerate(sample.values["propensity"].T):
        for rows in (stated <= np.median(stated), stated > np.median(stated)):
            weight, chance = sample.weight * rows, stated * rows
            expected, found = weight @ stated, weight @ (arm == code)
            spread = np.linalg.norm(np.bincount(units, weight * np.sqrt(chance * (1 - chance))))
            if abs(found - expected) > max(5 * spread + 2 * weight.max(), 0.2 * expected):
                raise OrthostatError(
                    f"`propensity` does not fit the data: where it gives {assigned.name} = {assigned.arms[code]} a "
                    f"chance of {expected / weight.sum():.0%}, {found / weight.sum():.0%} of rows have it. "
                    "Check which arm it is for, or give a dict by arm."
                )
