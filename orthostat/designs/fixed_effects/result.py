"""Fit an effect within fixed effects."""

import pandas as pd

from orthostat.data.dataset import Dataset
from orthostat.designs.fixed_effects.loss import FixedEffects
from orthostat.designs.steps import cross_fit, finished
from orthostat.options import Call
from orthostat.results.confounding import SensitiveResult
from orthostat.targets.aggregates import resolve


class FixedEffectsResult(SensitiveResult):
    """What `cate` returns with `absorb`."""

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """The coefficients of a Lasso, sparse or constant target; for other classes, `blp()`."""
        # A linear fit is the projection, whose errors allow for the demeaning.
        target = self._fit.target
        return self.blp(level=level) if target.unpenalized and target.varies else super().tidy(level)


def estimate(call: Call, dataset: Dataset) -> FixedEffectsResult:
    loss = FixedEffects(dataset, flexible=not resolve(call.target).parametric)
    return FixedEffectsResult(finished(cross_fit(call, dataset, loss)), str(call))
