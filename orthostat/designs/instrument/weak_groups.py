"""The modifiers' groups that the instrument hardly moves."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import pandas as pd

from orthostat.core.rows import Array
from orthostat.data.sample import Sample
from orthostat.designs.instrument.ratios import WEAK, Ratios
from orthostat.errors import OrthostatError, listing, quietly
from orthostat.fitting.pipeline import Estimation
from orthostat.fitting.population import Population
from orthostat.inference.groups import Grouping, gate

# The most modifiers whose groups are searched for a weak first stage.
MOST_SEARCHED = 10
QUANTILES = 4


def column_of(sample: Sample, name: str) -> pd.Series:
    return sample.source.frame[name].iloc[sample.position]


@dataclass(frozen=True, eq=False)
class WeakGroups:
    """The `effects` in all of one modifier's groups, of which some are weak."""

    name: str
    effects: Ratios

    @property
    def labels(self) -> pd.Index:
        return self.effects.index[~(self.effects.strength >= WEAK)]

    def __str__(self) -> str:
        return f"{self.name} is {listing(self.labels)}"

    def widen(self, table: pd.DataFrame, values: pd.Series, fitted: Sample, joint: bool, level: float) -> None:
        """Make each row of the tidy `table` hold its group's interval, if its value puts it in a weak one."""
        grouping = Grouping.learn(lambda sample: column_of(sample, self.name), fitted, QUANTILES)
        codes = replace(grouping, read=lambda _: values).codes(fitted)
        with quietly():
            intervals = self.effects.tidy(level, joint)
        for position in self.effects.index.get_indexer(self.labels):
            members = codes == grouping.labels.index(self.effects.index[position])
            widen(table, members, intervals.iloc[position])


def widen(table: pd.DataFrame, rows: Array, interval: pd.Series) -> None:
    """Make these rows of a tidy table reject no more than `interval` does. If that is missing, they reject nothing."""
    interval = interval.fillna({"conf_low": -np.inf, "conf_high": np.inf, "p_value": 1.0})
    for column, wider in (("conf_low", np.minimum), ("conf_high", np.maximum), ("p_value", np.maximum)):
        table[column] = np.where(rows, wider(table[column], interval[column]), table[column])


def search(fit: Estimation, population: Population) -> list[WeakGroups]:
    """One modifier at a time, by its values or quartiles."""
    found = []
    for name in fit.dataset.roles.modifiers.variables[:MOST_SEARCHED]:
        with suppress(OrthostatError), quietly():
            found.append(WeakGroups(name, cast(Ratios, gate(fit, name, QUANTILES, population)[0])))
    return [groups for groups in found if len(groups.labels)]
