"""The protocol by which the maketables package reads a result."""

from abc import ABC, abstractmethod
from typing import Any

import pandas as pd

from orthostat.fitting.pipeline import Estimation
from orthostat.report.tables import coefficient_table
from orthostat.results.writer import error_type


class Tabulated(ABC):
    _fit: Estimation

    @abstractmethod
    def _headline(self) -> pd.DataFrame: ...

    @property
    def __maketables_coef_table__(self) -> pd.DataFrame:
        return coefficient_table(self._headline())

    @property
    def __maketables_depvar__(self) -> str:
        return self._fit.dataset.roles.outcome.label

    @property
    def __maketables_fixef_string__(self) -> str | None:
        return "+".join(map(str, self._fit.dataset.roles.effects)) or None

    def __maketables_stat__(self, key: str) -> Any:
        return {"N": self._fit.dataset.nobs, "se_type": error_type(self._fit)}.get(key)
