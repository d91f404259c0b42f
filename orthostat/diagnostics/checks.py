"""Verdicts in plain words, each with what good looks like and what to do otherwise. These refit nothing."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, TypeAlias, get_args

import numpy as np
import pandas as pd

from orthostat.fitting.assignment import FLOOR, Assignment
from orthostat.fitting.pipeline import Estimation
from orthostat.fitting.population import OVERLAP
from orthostat.inference.overlap import Overlap, default_population, extrapolation, lack_of_support, overlap

Status: TypeAlias = Literal["fail", "warn", "unknown", "ok"]
ENOUGH_CLUSTERS = 15
NO_OVERLAP = "The estimate is limited by overlap. More rows of the same kind will not help; narrow the population."


class Check(NamedTuple):
    """`limit` is set where what the check found is the main limit on the estimate, and says so in a sentence."""

    check: str
    value: float
    status: Status
    message: str
    limit: str = ""


def as_table(checks: Iterable[Check]) -> pd.DataFrame:
    """Failures first."""
    ordered = sorted(checks, key=lambda check: get_args(Status).index(check.status))
    return pd.DataFrame(ordered, columns=list(Check._fields)).set_index("check").drop(columns="limit")


def variation_check(share: float, whole: str = "variance") -> Check:
    message = f"{share:.1%} of the treatment's {whole} is left once the covariates are known. Above 5% is good."
    if share > 0.05:
        return Check("overlap", share, "ok", message)
    message += " Little variation identifies the effect: check whether a covariate is a proxy for the treatment."
    if share > 0.005:
        return Check("overlap", share, "warn", message)
    return Check("overlap", share, "fail", message, NO_OVERLAP)


def _clipping(assignment: Assignment, clipped: int) -> str:
    if assignment.known:
        return "The propensities are known; none was clipped."
    if not clipped:
        return "No propensity is below the bound; none was clipped."
    bound = f"{FLOOR:.0%} of its arm's share" if assignment.clip is None else f"{assignment.clip:g}"
    return f"{clipped:,} rows have a propensity below {bound}, and were clipped there."


def _propensities(fit: Estimation, found: Overlap) -> Check:
    population = default_population(fit)
    support = found.support(population)
    clipping = _clipping(found.assignment, support.clipped)
    if reason := lack_of_support(fit, population):
        return Check("overlap", support.unmatched, "fail", f"{reason} {clipping}", NO_OVERLAP)

    arms = found.assignment.needed
    message = f"{clipping} After weighting, the weakest group is worth {support.effective[arms].min():,.0f} rows."
    kept = (support.effective / np.maximum(found.counts, 1))[arms].min()
    # Sampling weights shrink the effective size too, through no fault of the overlap.
    if support.unmatched <= 0.01 and not found.left_out and (kept >= 0.2 or fit.dataset.roles.weights):
        return Check("overlap", support.unmatched, "ok", message)
    remedy = 'population="overlap"' if OVERLAP in fit.loss.averages.populations else "a narrower population"
    message += f" A few rows carry much of the weight; good is under 1% clipped. Consider {remedy}."
    return Check("overlap", support.unmatched, "warn", f"{extrapolation(fit, population)} {message}".strip())


def overlap_check(fit: Estimation) -> Check:
    if found := overlap(fit):
        return _propensities(fit, found)
    if fit.loss.mean_treatment:
        sample = fit.rows.held
        return variation_check(fit.loss.mean_treatment.unexplained(sample))
    return Check("overlap", np.nan, "unknown", "This loss has no propensities, so overlap is not measured.")


def clusters_check(fit: Estimation) -> Check:
    fewest = int(min(fit.dataset.units.min(), *fit.rows.held.cluster_counts))
    message = (
        f"The smallest arm or way of clustering has {fewest:,} clusters. "
        f"With {ENOUGH_CLUSTERS} or more, intervals are reliable."
    )
    if fewest >= ENOUGH_CLUSTERS:
        return Check("clusters", fewest, "ok", message)
    return Check("clusters", fewest, "warn", f"{message} Here they are widened, and approximate.")
