"""Least squares within fixed effects."""

from functools import cached_property

import numpy as np
import pandas as pd

from orthostat.core.risk import Risk
from orthostat.core.rows import Array
from orthostat.data.dataset import Dataset
from orthostat.data.sample import Sample
from orthostat.errors import OrthostatError, listing, warn
from orthostat.fitting.loss import Loss
from orthostat.numerics.least_squares import Coefficients, LeastSquares


class WithinRegression(Loss):
    """(Y - theta(x) - fixed effects)^2, for a linear theta and fixed effects whose mean is zero."""

    title = "least-squares"
    ties_rows = True

    def __init__(self, dataset: Dataset) -> None:
        absorbed = listing(map(str, dataset.roles.effects))
        self.estimand = f"the mean outcome given the terms, within levels of {absorbed}"
        sample = dataset.rows.held
        self.whole = sample
        self.fit = LeastSquares(sample.within(sample.modifiers.values), sample.weight)
        self.names = pd.Index(sample.modifiers.names, name="term")
        if not self.fit.kept.any():
            raise OrthostatError(f"No term varies within {absorbed}, so the fixed effects leave nothing to estimate.")
        if not self.fit.kept.all():
            dropped = listing(self.names[~self.fit.kept])
            warn(f"Dropped {dropped}: a combination of earlier terms and the fixed effects of {absorbed}.")

    @cached_property
    def coefficients(self) -> Coefficients:
        """Those of the dropped terms are zero."""
        outcome = self.whole.within(self.whole.y)
        coef = self.fit.coef(outcome)
        return Coefficients(coef, self.fit.pull(slice(None)), outcome - coef @ self.fit.design, self.fit.rank + 1)

    def _centred(self, sample: Sample) -> Array:
        means = np.average(self.whole.modifiers.values, axis=1, weights=self.whole.weight)
        return sample.modifiers.values - means[:, None]

    def risk(self, sample: Sample) -> Risk:
        """The response is the outcome less the whole sample's fixed effects."""
        level = np.average(self.whole.y, weights=self.whole.weight)
        residual = self.coefficients.residual[np.searchsorted(self.whole.position, sample.position)]
        response = level + self.coefficients.values @ self._centred(sample) + residual
        return Risk(response[:, None], sample.weight[:, None])

    def noise(self, sample: Sample, pull: Array) -> tuple[Array, Array]:
        return pull @ self._centred(sample).T @ self.coefficients.pull, self.coefficients.residual
