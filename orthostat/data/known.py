"""Probabilities of assignment that the user knows."""

from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from orthostat.core.rows import Array
from orthostat.data.dataset import Dataset
from orthostat.data.roles import Roles
from orthostat.data.sample import Sample
from orthostat.data.treatment import Treatment
from orthostat.errors import OrthostatError, listing


def known_propensity(
    dataset: Dataset, assigned: Treatment, arm: Callable[[Sample], Array]
) -> Callable[[Sample], Array] | None:
    """A reader of the probabilities that `propensity=` gives to the arms of `assigned`, n by arms, if it gives any."""
    if dataset.roles.propensity is None:
        return None
    entries = _entries(dataset.roles, assigned)

    def column(sample: Sample, entry: Any) -> Array:
        return sample.extras[entry] if isinstance(entry, str) else np.full(len(sample), entry or 0.0)

    def read(sample: Sample) -> Array:
        columns = [column(sample, entry) for entry in entries]
        if None in entries:
            columns[entries.index(None)] = 1 - np.sum(columns, axis=0)
        known = np.column_stack(columns)
        inside = ((known > 0) & (known < 1)).all(1)
        complete = np.abs(known.sum(1) - 1) <= 1e-2
        if count := np.count_nonzero(~(inside & complete)):
            raise OrthostatError(f"`propensity` must lie strictly between 0 and 1 and sum to 1; {count:,} rows do not.")
        return known

    sample = dataset.rows.held
    _require_plausible(assigned, sample, arm(sample), read(sample))
    return read


def _entries(roles: Roles, assigned: Treatment) -> list[Any]:
    """For each arm a number, a column's name, or None for what the others leave."""
    assert assigned.arms is not None
    given = roles.propensity
    if isinstance(given, Mapping):
        entries = assigned.per_arm("propensity", given)
    else:
        numeric = not isinstance(assigned.arms[0], str)
        reordered = numeric and roles.baseline is not None and not assigned.arms.is_monotonic_increasing
        if assigned.count > 2 or reordered:
            raise OrthostatError(
                f"Give `propensity` as a dict by arm, to say which of {listing(assigned.arms)} it is for."
            )
        entries = [None, given]
    if not all(isinstance(entry, str | Real | None) for entry in entries) or entries.count(None) > 1:
        raise OrthostatError("`propensity` takes a number or a column name for each arm, or for all but one.")
    return entries


def _require_plausible(assigned: Treatment, sample: Sample, arm: Array, known: Array) -> None:
    """Refuse stated probabilities that the arms plainly did not follow, as when they are for the wrong arm."""
    assert assigned.arms is not None
    for code, stated in enumerate(known.T):
        for rows in (stated <= np.median(stated), stated > np.median(stated)):
            weight = sample.weight * rows
            expected = weight @ stated
            found = weight @ (arm == code)
            # At worst, whole clusters were assigned together.
            spread = np.linalg.norm(np.bincount(sample.unit, weight * np.sqrt(stated * (1 - stated))))
            if abs(found - expected) > max(5 * spread + 2 * weight.max(), 0.2 * expected):
                raise OrthostatError(
                    f"`propensity` does not fit the data: where it gives {assigned.name} = {assigned.arms[code]} a "
                    f"chance of {expected / weight.sum():.0%}, {found / weight.sum():.0%} of rows have it. "
                    "Check which arm it is for, or give a dict by arm."
                )
