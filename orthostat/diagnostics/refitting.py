"""The checks that refit the nuisances on parts of the data."""

import numpy as np

from orthostat.core.rows import TINY
from orthostat.diagnostics.checks import Check
from orthostat.diagnostics.learning import Curve
from orthostat.diagnostics.rates import Rates
from orthostat.fitting.learners import DEFAULTS
from orthostat.fitting.pipeline import Estimation

# The remainder is reached only if the two nuisances err alike, so it must be this many sampling errors to warn.
LARGE_REMAINDER = 2


def _model(role: str, curves: list[Curve], fit: Estimation) -> Check:
    name = f"{role}_model"
    own = [curve for curve in curves if curve.role == role]
    if role == "treatment" and not own and fit.loss.propensity_known:
        return Check(name, 0.0, "ok", "The propensities are known, so nothing was fitted.")
    if not own or not all(np.isfinite(curve.missed) for curve in own):
        message = f"The {role} model was not tested: it has too few rows, or is not a regression."
        return Check(name, np.nan, "unknown", message)
    worst = max(own, key=lambda curve: (curve.misspecified, curve.missed))
    if not worst.misspecified:
        message = f"Learners of three families find little or nothing that the {role} model missed."
        return Check(name, worst.missed, "ok", message)
    message = (
        f"Another learner, {worst.rival}, explains {worst.missed:.0%} of what the {role} model leaves; near 0% is good."
    )
    if fit.crossfit.learners[role] in DEFAULTS.values():
        remedy = "Add the missing terms to the formula."
    else:
        remedy = 'Use learner="auto", or add the missing terms.'
    return Check(name, worst.missed, "fail" if worst.missed > 0.1 else "warn", f"{message} {remedy}")


def _rate(curves: list[Curve]) -> Check:
    name = "nuisance_rate"
    if not curves:
        return Check(name, np.nan, "unknown", "No nuisance regression was fitted, so there is no rate to measure.")
    if any(not np.isfinite(curve.exponent) for curve in curves):
        return Check(name, np.nan, "unknown", "There are too few rows to see how fast the nuisance models improve.")
    # An error that is already far below n^(-1/4) needs no further improvement.
    improvable = [curve for curve in curves if curve.errors.max() > 1e-3]
    worst = min(improvable or curves, key=lambda curve: (not curve.misspecified, curve.exponent))
    if worst.misspecified:
        message = (
            f"The {worst.name} model settles on the wrong function, so more rows will not mend it. "
            "Use a richer learner."
        )
        return Check(name, worst.exponent, "warn", message)
    low, high = worst.interval
    found = (
        f"The {worst.name} model's error falls like n^-{worst.exponent:.2f} ({low:.2f} to {high:.2f}); "
        "faster than n^-0.25 is wanted."
    )
    if not improvable or worst.exponent - 0.5 * worst.exponent_error > 0.25:
        return Check(name, worst.exponent, "ok", f"{found} This is evidence, not proof.")
    if high < 0.25 and worst.large_error:
        remedy = "More rows will help only slowly: try another learner, or fewer covariates."
        return Check(name, worst.exponent, "warn", f"{found} {remedy}")
    return Check(name, worst.exponent, "unknown", f"{found} These data cannot tell.")


def _rounded(value: float) -> str:
    """To two significant digits."""
    short = f"{value:.2g}"
    return short if value < 99 else f"{float(short):,.0f}"


def _limit(rates: Rates, quick: list[Check]) -> Check:
    name = "limited_by"
    ratio = rates.remainder / (rates.rmse + TINY)
    for check in quick:
        if check.limit:
            return Check(name, ratio, "fail" if check.check == "overlap" else "warn", check.limit)
    if not np.isfinite(ratio):
        message = "The nuisance models' error could not be measured, so what limits the estimate is unknown."
        return Check(name, ratio, "unknown", message)

    sizes = f"Sampling noise gives an error of about {_rounded(rates.rmse)}."
    if rates.curves:
        sizes += (
            f" The nuisance errors that these checks can see could add about {_rounded(rates.remainder)}; "
            "structure that no learner finds would add more."
        )
    seen = max((curve.shift for curve in rates.curves), default=0)
    if ratio > LARGE_REMAINDER or seen > rates.rmse:
        message = f"The estimate may be limited by the nuisance models. {sizes} Improve the learners first."
        return Check(name, ratio, "warn", message)
    if any(check.check == "overlap" and check.status == "warn" for check in quick):
        message = f"The estimate is limited by overlap. {sizes} More rows from the scarce groups would help most."
        return Check(name, ratio, "warn", message)
    more = f" Halving it would take about {_rounded(rates.rows_needed(rates.rmse / 2))} rows." if rates.rmse > 0 else ""
    return Check(name, ratio, "ok", f"The estimate is limited by sample size. {sizes}{more}")


def refitting_checks(rates: Rates, quick: list[Check]) -> list[Check]:
    roles = dict.fromkeys(nuisance.learner for nuisance in rates.fit.loss.nuisances)
    checks = [_limit(rates, quick), *(_model(role, rates.curves, rates.fit) for role in roles)]
    return [*checks, _rate(rates.curves)] if roles else checks
