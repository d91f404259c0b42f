"""The column that groups the units where their treatment was assigned: the state, for a state's law in counties."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from orthostat.core.rows import Array
from orthostat.data.absorb import is_nested
from orthostat.data.clusters import FEWEST_CLUSTERS, between_share
from orthostat.designs.fixed_effects.panel import Factor
from orthostat.errors import warn
from orthostat.numerics.absorption import Absorber

# The rows on which a column is first tried as a group of units.
FIRST_ROWS = 5000
# A column with fewer levels than this may only name a trial's arms.
MANY_GROUPS = 10
# A column may hold adoption dates if at least this share of its levels adopt in the data's periods.
DATED_SHARE = 1 / 3
# A group that does not settle the treatment is still suspect if it explains this share of its variation.
MOSTLY = 0.5


class Assigner(NamedTuple):
    """A group of units, and whether the treatment so plainly was assigned to it that it replaces them as clusters."""

    group: Factor
    plain: bool


def _groups(frame: pd.DataFrame, unit: Factor) -> Iterator[Factor]:
    """The columns that sort whole units into groups."""
    for name, column in frame.items():
        try:
            if not is_nested(unit.codes[:FIRST_ROWS], pd.factorize(column.iloc[:FIRST_ROWS])[0]):
                continue
            group = Factor.of(str(name), column)
        except TypeError:
            # Such values as lists label nothing.
            continue
        if group.codes.min() < 0:
            # Units with no label make one more group.
            count = len(group.levels)
            group = replace(group, codes=group.codes % (count + 1), levels=group.levels.insert(count, np.nan))
        is_coarser = FEWEST_CLUSTERS <= len(group.levels) <= len(unit.levels) / 2
        if is_coarser and is_nested(unit.codes, group.codes):
            yield group


def _holds_dates(group: Factor, time: Factor, treated: Array) -> bool:
    """Whether the levels adopt one after another, in their own order. Dates beyond the data's are never reached."""
    onsets = np.full(len(group.levels), np.inf)
    np.minimum.at(onsets, group.codes[treated], time.codes[treated].astype(float))
    seen = onsets[(onsets > 0) & np.isfinite(onsets)]
    return len(seen) >= DATED_SHARE * len(onsets) and bool((np.diff(seen) > 0).all())


def _could_assign(group: Factor, unit: Factor, time: Factor, assigned: Array) -> bool:
    """Not if it only dates adoption, nor if it only sets a few treated units apart, as any of their traits may."""
    treated = assigned > assigned.min()
    pools_treated = len(pd.unique(unit.codes[treated])) >= 2 * len(pd.unique(group.codes[treated]))
    return pools_treated and not _holds_dates(group, time, treated)


def _settles(group: Factor, time: Factor, assigned: Array) -> bool:
    """Whether the group settles what is assigned in each period, and is more than a name for it.

    A column of arms settles the treatment too, but no two of its levels are treated alike. Nor need two states be,
    where each sets its own dose; but then there are many.
    """
    if not is_nested(group.crossed(time).codes, assigned):
        return False
    means = np.bincount(group.codes, assigned) / np.bincount(group.codes)
    some_alike = len(np.unique(means)) < len(means)
    return some_alike or (len(means) >= MANY_GROUPS and len(np.unique(assigned)) > 2)


def _mostly_settles(group: Factor, unit: Factor, time: Factor, assigned: Array) -> bool:
    """As where a few counties are exempt from a state's law, or each has its own exposure to it."""
    cells = group.crossed(time).codes
    if len(group.levels) < MANY_GROUPS or is_nested(cells, assigned):
        return False
    variation = Absorber([unit.codes, time.codes], np.ones(len(cells))).within(1.0 * assigned)
    return between_share(variation, cells) > MOSTLY


def _preference(found: Assigner) -> tuple[bool, int, bool, str]:
    """The coarsest of the plain ones. A state's area tells states apart as its name does, but is a poorer label."""
    levels = found.group.levels
    return not found.plain, len(levels), levels.dtype.kind == "f", found.group.name


def assigner(frame: pd.DataFrame, unit: Factor, time: Factor, assigned: Sequence[Array]) -> Assigner | None:
    """Among the frame's columns. One that is plain is announced.

    Args:
        assigned: Treatments, instruments or a regression's terms, the leading one first.
    """
    varying = [own for own in assigned if not is_nested(unit.codes, own) and not is_nested(time.codes, own)]
    candidates = []
    for group in _groups(frame, unit):
        possible = [own for own in varying if _could_assign(group, unit, time, own)]
        if any(_settles(group, time, own) for own in possible):
            candidates.append(Assigner(group, plain=len(group.levels) >= MANY_GROUPS and not group.levels.hasnans))
        elif possible and _mostly_settles(group, unit, time, possible[0]):
            candidates.append(Assigner(group, plain=False))
    found = min(candidates, key=_preference, default=None)
    if found is not None and found.plain:
        warn(
            f"Errors are clustered by {found.group.name!r}: in each period, all its levels of {unit.name!r} are "
            "treated alike. Give `cluster` to choose for yourself."
        )
    return found
