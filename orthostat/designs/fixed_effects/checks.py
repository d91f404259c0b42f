"""The diagnostics that every fit with fixed effects shares."""

from typing import Protocol, cast

import numpy as np
import pandas as pd

from orthostat.data.sample import Sample
from orthostat.designs.fixed_effects.adjustment import stretch
from orthostat.diagnostics.checks import Check, variation_check
from orthostat.diagnostics.rates import Rates, Row
from orthostat.fitting.pipeline import Estimation


class WithinLoss(Protocol):
    """A loss for a treatment's effect, with fixed effects."""

    def variation_left(self, sample: Sample) -> float:
        """The share of the treatment's variation within levels that the controls leave."""

    def exposure(self, sample: Sample) -> float:
        """The most that the average could move if every nuisance's error were as large as its residual."""


class WithinRates(Rates):
    """The rate diagnostics with fixed effects. The regression gives the treatment's model a coefficient of its own,
    so the size of a shift in it means nothing, and there is no trace."""

    @property
    def trace(self) -> pd.DataFrame:
        return pd.DataFrame(columns=["change", "floor"], dtype=float)

    @property
    def _product_bound(self) -> float:
        sample = self.fit.rows.held
        product = self._largest_error("outcome", "treatment") * self._largest_error("treatment")
        # Errors are relative to the stretched residuals.
        return product * stretch(sample) * cast(WithinLoss, self.fit.loss).exposure(sample)

    def _rows(self) -> dict[str, Row]:
        return {name: row for name, row in super()._rows().items() if name != "orthogonality_slope"}


def overlap_within(fit: Estimation) -> Check:
    return variation_check(cast(WithinLoss, fit.loss).variation_left(fit.rows.held), "variance within levels")


def assignment_checks(fit: Estimation) -> list[Check]:
    coarser = fit.dataset.encoder.clusters.coarser
    if not coarser:
        return []
    message = (
        f"In each period, the units of one {coarser!r} have much the same treatment. If it was assigned at that "
        f'level, these errors are too small: use cluster="{coarser}".'
    )
    return [Check("assignment", np.nan, "warn", message)]


def clustering_checks(fit: Estimation) -> list[Check]:
    if fit.rows.held.clustering is not None:
        return assignment_checks(fit)
    message = (
        "The errors are not clustered, so they take all rows to be independent. If a treatment persists within a "
        "unit or is shared by a group, they are too small: give that column as `cluster`."
    )
    return [Check("clusters", np.nan, "warn", message)]
