"""Verdicts in plain words, each with what good looks like and what to do otherwise."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from orthostat.core.rows import Array, subsample
from orthostat.designs.instrument.losses import Instrumented
from orthostat.designs.instrument.strength import first_stage, weakness
from orthostat.diagnostics.learning import Curve
from orthostat.diagnostics.rates import Rates
from orthostat.fitting.assignment import FLOOR
from orthostat.fitting.pipeline import Estimation
from orthostat.inference.overlap import lack_of_support, leading_population, overlap

SEVERITY = ("fail", "warn", "unknown", "ok")


class Check(NamedTuple):
    check: str
    value: float
    status: str
    message: str


def as_table(checks: Iterable[Check]) -> pd.DataFrame:
    """Failures first."""
    ordered = sorted(checks, key=lambda check: SEVERITY.index(check.status))
    return pd.DataFrame(ordered, columns=list(Check._fields)).set_index("check")


def _overlap(fit: Estimation) -> Check:
    found, loss = overlap(fit), fit.loss.averages
    if not found:
        sample = fit.rows.held
        if "mean treatment" not in sample.values:
            return Check("overlap", np.nan, "unknown", "This loss has no propensities, so overlap is not measured.")
        left = loss.scores(sample, "all").riesz if sample.absorbed else sample.t - sample.values["mean treatment"][:, 0]
        share = left.var() / sample.t.var()
        message = f"{share:.1%} of the treatment's variance is left once the covariates are known. Above 5% is good."
        remedy = " Little variation identifies the effect: check whether a covariate is a proxy for the treatment."
        return Check(
            "overlap",
            share,
            "ok" if share > 0.05 else "warn" if share > 0.005 else "fail",
            message + remedy * bool(share <= 0.05),
        )
    population = (loss.populations or ["all"])[0]
    share, count = found.share[population], found.clipped[population]
    arms = list(found.assignment.needs or range(len(found.counts)))
    kept = (found.effective[population] / np.maximum(found.counts, 1))[arms].min()
    clipping = (
        f"{count:,} rows have a propensity below {FLOOR:.0%} of its arm's share"
        if count
        else "No propensity is extreme"
    )
    clipping += ", and were clipped there." if count and not found.assignment.known else "; none was clipped."
    if reason := lack_of_support(fit, population):
        return Check("overlap", share, "fail", f"{reason} {clipping}")
    message = (
        f"{clipping} After weighting, the weakest group is worth {found.effective[population][arms].min():,.0f} rows."
    )
    if share > 0.01 or (kept < 0.2 and not fit.dataset.roles.weights):
        remedy = (
            'Consider population="overlap".' if "overlap" in loss.populations else "Consider a narrower population."
        )
        return Check(
            "overlap",
            share,
            "warn",
            f"{message} A few rows carry much of the weight; good is under 1% clipped. {remedy}",
        )
    return Check("overlap", share, "ok", message)


def balance(fit: Estimation) -> pd.DataFrame:
    """Each covariate's standardized difference between the arms, `raw` and `weighted`, and the latter's z statistic."""
    loss, whole = fit.loss.averages, fit.scored.held
    riesz = loss.scores(whole, leading_population(fit)).riesz * whole.weight[:, None]
    sample = subsample(whole.adding(riesz=riesz), 100_000)
    x = np.array([sample.x.standardized(j) for j in range(sample.x.width)]).reshape(sample.x.width, len(sample))

    def gap(signed: Array) -> tuple[Array, Array]:
        sides = [np.maximum(sign * signed, 0) / (np.maximum(sign * signed, 0).sum() + 1e-300) for sign in (1, -1)]
        means = [x @ side for side in sides]
        terms = ((x - (means[0] + means[1])[:, None] / 2) * (sides[0] - sides[1])).T
        terms = terms if sample.cluster is None else pd.DataFrame(terms).groupby(sample.cluster).sum().to_numpy()
        return means[0] - means[1], (means[0] - means[1]) / (np.sqrt((terms**2).sum(0)) + 1e-300)

    tables = []
    for column in sample.values["riesz"].T:
        raw = np.sign(column) if loss.assignment else sample.t - sample.t.mean()
        tables.append(
            pd.DataFrame(
                dict(zip(("raw", "weighted", "z"), (gap(raw * sample.weight)[0], *gap(column)))), sample.x.names
            )
        )
    return pd.concat(tables).sort_values("weighted", key=np.abs, ascending=False).groupby(level=0, sort=False).head(1)


def _balance(fit: Estimation) -> Check:
    if not fit.rows.held.x.width:
        return Check(
            "balance", np.nan, "unknown", "There are no covariates to compare, so randomization is taken on trust."
        )
    table = balance(fit)
    worst = table["weighted"].abs().max()
    real = table[(table["weighted"].abs() > 0.1) & (table["z"].abs() > -special.ndtri(0.005 / len(table)))]
    if real.empty:
        message = f"After weighting, the arms differ by at most {worst:.2f} standard deviations in any covariate."
        return Check(
            "balance", worst, "ok", message + (" That is within chance." if worst > 0.1 else " Under 0.1 is good.")
        )
    gap = abs(real["weighted"].iloc[0])
    message = (
        f"After weighting, the arms still differ by {gap:.2f} standard "
        f"deviations in {real.index[0]}; under 0.1 is good."
    )
    return Check("balance", worst, "fail" if gap > 0.25 else "warn", f"{message} Try a richer treatment model.")


def quick_checks(fit: Estimation) -> list[Check]:
    """Checks that refit nothing."""
    checks, causal = [], fit.dataset.encoder.treatment and fit.loss.averages.populations and not fit.loss.outputs
    if fit.loss.assignment or causal:
        checks.append(_overlap(fit))
    if causal:
        checks.append(_balance(fit))
    if isinstance(fit.loss, Instrumented):
        stage = first_stage(fit)
        status = "ok" if not weakness(fit) else "warn" if stage.identifies() else "fail"
        message = (
            weakness(fit) or f"The first-stage F is {stage.strength:,.1f}. Above 10 is usable, and above 100 is strong."
        )
        checks.append(Check("instrument", stage.strength, status, message))
    if fit.dataset.encoder.clusters.levels:
        fewest = int(min(fit.dataset.units.min(), *fit.rows.held.cluster_counts))
        message = (
            f"The smallest arm or way of clustering has {fewest:,} clusters. With 15 or more, intervals are reliable."
        )
        checks.append(
            Check(
                "clusters",
                fewest,
                "ok" if fewest >= 15 else "warn",
                message + " Here they are widened, and approximate." * (fewest < 15),
            )
        )
    return checks


def _model(role: str, curves: list[Curve], fit: Estimation) -> Check:
    name, own = f"{role}_model", [curve for curve in curves if curve.role == role]
    if role == "treatment" and not own and fit.dataset.roles.propensity is not None:
        return Check(name, 0.0, "ok", "The propensities are known, so nothing was fitted.")
    if not own or not all(np.isfinite(curve.missed) for curve in own):
        return Check(
            name, np.nan, "unknown", f"The {role} model was not tested: it has too few rows, or is not a regression."
        )
    worst = max(own, key=lambda curve: (curve.misspecified, curve.missed))
    if not worst.misspecified:
        return Check(
            name, max(worst.missed, 0), "ok", f"A richer learner finds little or nothing that the {role} model missed."
        )
    message = f"A richer learner explains {worst.missed:.0%} of what the {role} model leaves; near 0% is good. "
    remedy = (
        "Add the missing terms to the formula."
        if fit.crossfit.learners[role].name == "auto"
        else 'Use learner="auto", or add the missing terms.'
    )
    return Check(name, worst.missed, "fail" if worst.missed > 0.1 else "warn", message + remedy)


def _rate(curves: list[Curve]) -> Check:
    name = "nuisance_rate"
    if not curves:
        return Check(name, np.nan, "unknown", "No nuisance regression was fitted, so there is no rate to measure.")
    if any(not np.isfinite(curve.exponent) for curve in curves):
        return Check(name, np.nan, "unknown", "There are too few rows to see how fast the nuisance models improve.")
    # An error that is already far below n^(-1/4) needs no further improvement.
    open_curves = [curve for curve in curves if curve.errors.max() > 1e-3]
    worst = min(open_curves or curves, key=lambda curve: (not curve.misspecified, curve.exponent))
    low, high = worst.interval
    found = (
        f"The {worst.name} model's error falls like n^-{worst.exponent:.2f} ({low:.2f} to {high:.2f}); "
        "faster than n^-0.25 is wanted."
    )
    if worst.misspecified:
        return Check(
            name,
            worst.exponent,
            "warn",
            (
                f"The {worst.name} model settles on the wrong function, "
                "so more rows will not mend it. Use a richer learner."
            ),
        )
    if not open_curves or worst.exponent - 0.5 * worst.exponent_error > 0.25:
        return Check(name, worst.exponent, "ok", f"{found} This is evidence, not proof.")
    if high < 0.25 and worst.error > worst.rows**-0.25:
        return Check(
            name,
            worst.exponent,
            "warn",
            f"{found} More rows will help only slowly: try another learner, or fewer covariates.",
        )
    return Check(name, worst.exponent, "unknown", f"{found} These data cannot tell.")


def _rounded(value: float) -> str:
    return f"{value:.2g}" if value < 99 else f"{float(f'{value:.2g}'):,.0f}"


def _limit(rates: Rates, others: list[Check]) -> Check:
    status, ratio = {check.check: check.status for check in others}, rates.remainder / (rates.rmse + 1e-300)
    if status.get("overlap") == "fail":
        return Check(
            "limited_by",
            ratio,
            "fail",
            "The estimate is limited by overlap. More rows of the same kind will not help; narrow the population.",
        )
    if status.get("instrument", "ok") != "ok":
        return Check(
            "limited_by",
            ratio,
            "warn",
            "The estimate is limited by the instrument's weakness. It needs a stronger one, or many more rows.",
        )
    if not np.isfinite(ratio):
        return Check(
            "limited_by",
            ratio,
            "unknown",
            "The nuisance models' error could not be measured, so what limits the estimate is unknown.",
        )
    added = f", and the nuisance models could add up to about {_rounded(rates.remainder)}" if rates.curves else ""
    sizes = f"Sampling noise gives an error of about {_rounded(rates.rmse)}{added}."
    if ratio > 1:
        return Check(
            "limited_by",
            ratio,
            "warn",
            f"The estimate may be limited by the nuisance models. {sizes} Improve the learners first.",
        )
    if status.get("overlap") == "warn":
        return Check(
            "limited_by",
            ratio,
            "warn",
            f"The estimate is limited by overlap. {sizes} More rows from the scarce groups would help most.",
        )
    more = f" Halving it would take about {_rounded(rates.rows_needed(rates.rmse / 2))} rows." if rates.rmse > 0 else ""
    return Check("limited_by", ratio, "ok", f"The estimate is limited by sample size. {sizes}{more}")


def slow_checks(rates: Rates, quick: list[Check]) -> list[Check]:
    """Checks that refit the nuisances on parts of the data."""
    fit, roles = rates.fit, dict.fromkeys(nuisance.learner for nuisance in rates.fit.loss.nuisances)
    checks = [*(_model(role, rates.curves, fit) for role in roles), _rate(rates.curves)] if roles else []
    if rates.has_guarantee:
        found = rates.guarantee()
        checks.append(Check("guarantee", found.bound, "ok" if found.applies else "unknown", found.message))
    return [_limit(rates, quick), *checks]
