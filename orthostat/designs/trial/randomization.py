"""Fisher's test that the treatment changes no unit's outcome, by redrawing the assignment."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from orthostat.core.rows import TINY, Array
from orthostat.data.sample import Sample
from orthostat.data.strata import Strata, group_means
from orthostat.numerics.levels import series

# Draws times units held at once.
BATCH = 1_000_000
# Known propensities mark out strata if each value has this many units, on average. Otherwise units are drawn alone.
UNITS_PER_VALUE = 4


def _residuals(sample: Sample, strata: Strata) -> Array:
    """What the strata and lines in the covariates leave of the outcome. It ignores the arms, so no draw changes it."""
    lines = series(sample.x, rich=False)[1:]
    if len(lines) >= (len(sample) - len(np.unique(strata.code))) / 2:
        lines = lines[:0]
    columns = np.column_stack([sample.y, *lines])
    columns -= group_means(columns, strata.code, sample.weight)
    y, x = columns[:, 0], columns[:, 1:]
    x = x[:, x.std(0) > 1e-9]
    root = np.sqrt(sample.weight)
    return y - x @ np.linalg.lstsq(x * root[:, None], y * root)[0]


def _draws(treated: Array, stratum: Array, chance: Array, count: int, rng: np.random.Generator) -> Iterator[Array]:
    """Assignments in batches, draws by units. The arms are shuffled among a stratum's units of equal chance."""
    group = np.unique(np.column_stack([stratum, chance.round(12)]), axis=0, return_inverse=True)[1].ravel()
    one_by_one = group.max() + 1 > max(len(np.unique(stratum)), len(group) / UNITS_PER_VALUE)
    by_group = treated[np.argsort(group, kind="stable")]
    batch = max(BATCH // len(treated), 1)
    for start in range(0, count, batch):
        uniform = rng.random((min(batch, count - start), len(treated)))
        if one_by_one:
            yield uniform < chance
            continue
        drawn = np.empty(uniform.shape, bool)
        np.put_along_axis(drawn, np.argsort(group + uniform, axis=1), by_group[None], axis=1)
        yield drawn


def _units(sample: Sample, strata: Strata) -> Array:
    """What is redrawn. An assigned cluster stays whole where it spans strata, less any rows that have another arm."""
    return sample.unit * strata.arms + strata.arm if strata.by_cluster else strata.unit


def _test(sample: Sample, strata: Strata, arm: int, known: bool, count: int, seed: int) -> tuple[float, float]:
    """The statistic and its p-value, on the rows of this arm and the baseline."""
    _, first, unit = np.unique(_units(sample, strata), return_index=True, return_inverse=True)
    totals = np.bincount(unit, sample.weight * _residuals(sample, strata)) / sample.weight.sum()
    treated = strata.arm[first] == arm
    # A unit that spans strata is shuffled within the first of them.
    stratum = pd.Series(strata.code).groupby(unit).min().to_numpy()
    # Each unit's chance of the arm, given that it has the arm or the baseline.
    if known:
        chance = strata.shares[first, arm] / strata.shares[first][:, [0, arm]].sum(1)
    else:
        chance = np.bincount(stratum, treated)[stratum] / np.bincount(stratum)[stratum]
    variance = chance * (1 - chance)
    scaled = totals / np.where(variance > 0, variance, np.inf)

    def statistic(assigned: Array) -> Array:
        return (assigned - chance) @ scaled

    found = statistic(treated)
    # A draw that ties the assignment counts as extreme, whatever the rounding.
    threshold = abs(found) - 1e-10 * np.abs(totals).sum() - TINY
    draws = _draws(treated, stratum, chance, count, np.random.default_rng(seed))
    extreme = sum(np.count_nonzero(np.abs(statistic(batch)) >= threshold) for batch in draws)
    return float(found), (extreme + 1) / (count + 1)


def randomization_table(
    sample: Sample, strata: Strata, known: bool, contrasts: list[str], count: int, seed: int
) -> pd.DataFrame:
    """Other arms' units stay as they are, so each contrast is tested whatever the other arms do.

    If the propensities are `known`, they are the strata's `shares`.
    """
    tests = []
    for arm in range(1, strata.arms):
        rows = np.isin(strata.arm, (0, arm)) & (strata.shares[:, [0, arm]] > 0).all(1)
        tests.append(_test(sample[rows], strata[rows], arm, known, count, seed))
    return pd.DataFrame(tests, pd.Index(contrasts, name="contrast"), ["statistic", "p_value"]).assign(draws=count)
