"""Hypotheses that are tested together."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import pandas as pd

from orthostat.errors import OrthostatError, quietly
from orthostat.inference.estimates import Estimates


def keyed(tables: Mapping[str, pd.DataFrame], name: str) -> pd.DataFrame:
    """One under another, with the keys as the index's first level."""
    return pd.concat(tables, names=[name])


class Family(NamedTuple):
    """Estimates and their tidy table, in which a design may have put p-values of its own."""

    estimates: Estimates
    table: pd.DataFrame

    @classmethod
    def of(cls, estimates: Estimates, level: float) -> Self:
        return cls(estimates, estimates.tidy(level))

    @classmethod
    def stack(cls, parts: Mapping[str, "Family"], name: str) -> Self:
        """For `adjusted`, in which parts that are clustered in different ways count as independent."""
        table = keyed({key: part.table for key, part in parts.items()}, name)
        try:
            return cls(Estimates.stack([part.estimates for part in parts.values()], table.index), table)
        except OrthostatError:
            return cls(Estimates.unknown(table.index), table)

    @property
    def has_own_p_values(self) -> bool:
        """Whether the table's p-values are the estimates' own."""
        with quietly():
            return self.table["p_value"].equals(self.estimates.tidy()["p_value"].set_axis(self.table.index))

    def adjusted(self) -> pd.DataFrame:
        """The table, with Romano-Wolf p-values as `p_adjusted`."""
        table = self.table.copy()
        with quietly():
            adjusted = self.estimates.adjusted_p_values(table["p_value"].to_numpy())
        table.insert(list(table.columns).index("df") + 1, "p_adjusted", adjusted)
        return table
