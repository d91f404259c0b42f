"""Whether the weights that an average gives the rows make the arms alike."""

import numpy as np
import pandas as pd
from scipy import special

from orthostat.core.rows import TINY, Array, subsample
from orthostat.data.sample import Quantity, Sample
from orthostat.diagnostics.checks import Check
from orthostat.fitting.pipeline import Estimation
from orthostat.inference.overlap import leading_population, unsupported_contrasts
from orthostat.inference.sandwich import errors_of_sums

MOST_ROWS = 100_000
# In standard deviations of a covariate.
SMALL_GAP = 0.1
LARGE_GAP = 0.25


def _gap(sample: Sample, x: Array, signed: Array) -> tuple[Array, Array]:
    """The mean of each row of `x` under the positive weights less that under the negative ones, and its z statistic."""
    positive = np.maximum(signed, 0)
    negative = np.maximum(-signed, 0)
    positive /= positive.sum() + TINY
    negative /= negative.sum() + TINY
    gap = x @ positive - x @ negative
    centre = x @ (positive + negative) / 2
    terms = (x - centre[:, None]) * (positive - negative)
    return gap, gap / (errors_of_sums(sample, terms.T) + TINY)


def _gap_by_level(sample: Sample, level: Array, signed: Array) -> tuple[float, float]:
    """The largest gap in any standardized function of a factor, beyond what chance gives it, and its z statistic.

    Its square is the mean over rows of their level's mean weight squared, estimated from pairs of unrelated rows.
    """
    weights = 2 * signed / (np.abs(signed).sum() + TINY)
    by_unit = pd.Series(weights).groupby([level, sample.unit]).sum()
    sums, squares, fourths = (by_unit.pow(power).groupby(level=0).sum().to_numpy() for power in (1, 2, 4))
    shares = pd.Series(sample.weight).groupby(level).sum().to_numpy() / sample.weight.sum()
    square = (sums**2 - squares) @ (1 / shares)
    variance = 2 * np.maximum(squares**2 - fourths, 0) @ (1 / shares**2)
    return np.sqrt(max(square, 0)), square / (np.sqrt(variance) + TINY)


def _by_factor(fit: Estimation, sample: Sample, raw: Array, weighted: Array) -> pd.DataFrame:
    """The same columns, for the factors that have none of their own."""
    rows = {}
    if sample.levels is not None:
        for factor, level in zip(fit.dataset.encoder.factors, sample.levels.codes.T):
            gap, z = _gap_by_level(sample, level, weighted)
            rows[factor.name] = _gap_by_level(sample, level, raw)[0], gap, max(z, 0)
    return pd.DataFrame.from_dict(rows, "index", float, ["raw", "weighted", "z"])


def has_covariates(sample: Sample) -> bool:
    return sample.x.width > 0 or sample.levels is not None


def balance(fit: Estimation) -> pd.DataFrame:
    """Each covariate's standardized difference between the arms, `raw` and `weighted`, and the latter's z statistic.

    With several contrasts, it is the largest.
    """
    loss = fit.loss.averages
    whole = fit.scored.held
    riesz = Quantity("riesz")
    sample = subsample(whole.carrying(riesz, loss.scores(whole, leading_population(fit)).riesz), MOST_ROWS)
    x = np.array([sample.x.standardized(j) for j in range(sample.x.width)]).reshape(sample.x.width, len(sample))
    tables = []
    for weights in riesz(sample).T[~unsupported_contrasts(fit, leading_population(fit))]:
        sides = np.sign(weights) if loss.assignment else sample.t - sample.t.mean()
        raw, _ = _gap(sample, x, sides * sample.weight)
        weighted, z = _gap(sample, x, weights * sample.weight)
        tables.append(pd.DataFrame({"raw": raw, "weighted": weighted, "z": z}, sample.x.names))
        tables.append(_by_factor(fit, sample, sides * sample.weight, weights * sample.weight))
    largest_first = pd.concat(tables).sort_values("weighted", key=np.abs, ascending=False)
    return largest_first.groupby(level=0, sort=False).head(1)


def balance_check(fit: Estimation) -> Check:
    if not has_covariates(fit.rows.held):
        message = "There are no covariates to compare, so randomization is taken on trust."
        return Check("balance", np.nan, "unknown", message)
    table = balance(fit)
    gaps = table["weighted"].abs()
    beyond_chance = table["z"].abs() > -special.ndtri(0.005 / len(table))
    real = gaps[(gaps > SMALL_GAP) & beyond_chance]
    if real.empty:
        message = f"After weighting, the arms differ by at most {gaps.max():.2f} standard deviations in any covariate."
        reading = "That is within chance." if gaps.max() > SMALL_GAP else f"Under {SMALL_GAP} is good."
        return Check("balance", gaps.max(), "ok", f"{message} {reading}")
    message = (
        f"After weighting, the arms still differ by {real.iloc[0]:.2f} standard deviations in {real.index[0]}; "
        f"under {SMALL_GAP} is good. Try a richer treatment model."
    )
    return Check("balance", gaps.max(), "fail" if real.iloc[0] > LARGE_GAP else "warn", message)
