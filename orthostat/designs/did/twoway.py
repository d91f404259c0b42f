"""The two-way fixed-effects regression, to set beside the estimate."""

import numpy as np
import pandas as pd

from orthostat.data.sample import Sample
from orthostat.designs.did.layout import Layout
from orthostat.inference.estimates import Estimates
from orthostat.inference.sandwich import Influence
from orthostat.numerics.absorption import Absorber


def two_way_regression(layout: Layout, sample: Sample, index: pd.Index) -> Estimates:
    """Of the outcome on the treatment, with an effect for each adopter and each period, and no covariates."""
    rows = layout.observations
    outcome, treatment = Absorber([rows.adopter, rows.period], rows.weight).within(np.array([rows.y, rows.treated]))
    pull = rows.weight * treatment / (rows.weight @ treatment**2)
    coef = pull @ outcome
    values = np.bincount(layout.row, pull * (outcome - coef * treatment), len(sample))
    leverage = np.bincount(layout.row, pull**2, len(sample))
    return Estimates.of(index, np.array([coef]), Influence.given(sample, values[:, None], leverage[:, None]))
