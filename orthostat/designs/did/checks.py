"""What the data can show of a difference-in-differences."""

import numpy as np
import pandas as pd

from orthostat.data.dataset import Dataset
from orthostat.designs.did.adoption import Adoption
from orthostat.diagnostics.checks import ENOUGH_CLUSTERS, Check
from orthostat.inference.estimates import Estimates
from orthostat.inference.tidy import simes
from orthostat.report.numbers import p_phrase

UNMEASURED_OVERLAP = Check(
    "overlap",
    np.nan,
    "unknown",
    "Too few adopt, or too few do not, to learn propensities. Where the controls are unlike the treated, the "
    "adjustment extrapolates: see the balance check.",
)


def pretrend_tests(placebos: Estimates, reference: int) -> pd.DataFrame:
    """Two tests that all placebo effects are zero, and both together. They are indexed by event time.

    A Wald test would need the inverse of their covariance, and with few clusters rejects far too often.
    """
    distance = np.asarray(placebos.index - reference, float)
    # Least squares through the reference period, in which more precise placebos count for more.
    loading = distance / np.maximum(placebos.std_error, 1e-12 * placebos.std_error.max() + 1e-150) ** 2
    drift = placebos.combine(loading[None] / (loading @ distance), pd.Index(["drift"])).tidy()
    largest = np.nanmin(placebos.adjusted_p_values())
    p_values = {"overall": simes([largest, *drift["p_value"]]), "largest": largest}
    table = pd.concat([pd.DataFrame({"p_value": p_values}), drift])
    return table[["estimate", "std_error", "p_value"]].rename_axis("test")


def parallel_trends(p_value: float) -> Check:
    name = "parallel_trends"
    if np.isnan(p_value):
        return Check(name, p_value, "unknown", "There is no earlier period in which to compare trends.")
    if p_value >= 0.05:
        message = (
            f"The placebo effects before adoption are consistent with zero ({p_phrase(p_value)}). "
            "For what a trend too small to detect could do, see trend_bounds()."
        )
        return Check(name, p_value, "ok", message)
    message = (
        f"The groups were already drifting apart before adoption ({p_phrase(p_value)}). "
        "Add covariates that explain it, choose closer controls, or see trend_bounds()."
    )
    return Check(name, p_value, "fail" if p_value < 0.001 else "warn", message)


def adopters(dataset: Dataset, adoption: Adoption) -> Check:
    name = "adopters"
    if not dataset.unit and not dataset.encoder.clusters.levels:
        message = (
            f"There are only {len(adoption.start)} groups. The errors count their rows as independent, so they leave "
            "out any shock to a whole group in one period. That takes at least 3 control groups to measure."
        )
        return Check(name, adoption.followed.sum(), "warn", message)
    untreated, treated = dataset.units
    counts = f"Of the clusters, {treated:,} have adopters, and {untreated:,} have units that serve only as controls."
    if treated >= ENOUGH_CLUSTERS:
        return Check(name, treated, "ok", f"{counts} Small cohorts take part of their spread from the controls.")
    message = (
        f"{counts} So few cannot show their own noise, which is taken in part from the controls. The intervals hold "
        "if the treated are no noisier than their size and their own earlier periods suggest."
    )
    return Check(name, treated, "warn", message)
