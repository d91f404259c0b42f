"""From estimates and standard errors to p-values and intervals, pointwise or joint."""

from collections.abc import Iterable
from numbers import Real

import numpy as np
import pandas as pd
from scipy import special

from orthostat.core.rows import TINY, Array
from orthostat.errors import OrthostatError, listing, warn

DRAWS = 10_000
# With fewer degrees of freedom than this, an estimate rests on one row or cluster.
FEWEST_DEGREES = 0.3


def require_level(level: float) -> None:
    if not isinstance(level, Real) or not 0 < level < 1:
        raise OrthostatError(f"level={level!r} must lie between 0 and 1, as 0.95 does.")


def critical_value(level: float, df: Array | float) -> Array:
    require_level(level)
    return special.stdtrit(np.maximum(df, 1), (1 + level) / 2)


def variance_shares(variances: Array) -> Array:
    """Each part's share of its row's total."""
    return (variances + TINY) / (variances + TINY).sum(1, keepdims=True)


def satterthwaite(variances: Array, df: Array) -> Array:
    """The degrees of freedom of sums of estimates, from the parts' variances, sums by parts, and their own."""
    shares = variance_shares(variances)
    return np.minimum(1 / (shares**2 / df).sum(1), df.max())


def tidy_table(index: pd.Index, estimate: Array, std_error: Array, df: Array | float, critical: Array) -> pd.DataFrame:
    lone = np.broadcast_to(np.less(df, FEWEST_DEGREES), len(index))
    if lone.any():
        warn(f"No standard error can be given for {listing(index[lone])}: the estimate rests on one row or cluster.")
    std_error = np.where(lone, np.nan, std_error)
    df = np.maximum(df, 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        statistic = np.where((estimate == 0) & (std_error == 0), 0, np.abs(estimate) / std_error)
    columns = {
        "estimate": estimate,
        "std_error": std_error,
        "p_value": 2 * special.stdtr(df, -statistic),
        "conf_low": estimate - critical * std_error,
        "conf_high": estimate + critical * std_error,
        "df": np.where(np.isnan(std_error), np.nan, df),
    }
    return pd.DataFrame(columns, index)


def gaussian_draws(covariance: Array, count: int = DRAWS) -> Array:
    """Always the same `count` draws from the centred normal distribution, a row each."""
    scale = np.sqrt(np.maximum(np.diag(covariance), TINY))
    values, vectors = np.linalg.eigh(covariance / np.outer(scale, scale))
    root = (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T
    return np.random.default_rng(0).standard_normal((count, len(scale))) @ root * scale


def joint_level(standardized_draws: Array, level: float) -> float:
    """The pointwise level at which all of these normal variables are covered together."""
    return float(2 * special.ndtr(np.quantile(np.abs(standardized_draws).max(1), level)) - 1)


def simes(p_values: Iterable[float]) -> float:
    """The p-value for all the nulls holding, which is the least of Benjamini and Hochberg's adjusted ones."""
    from scipy.stats import false_discovery_control

    known = [p_value for p_value in p_values if np.isfinite(p_value)]
    return float(np.min(false_discovery_control(known))) if known else np.nan


def labelled(contrasts: list[str], index: pd.Index) -> pd.Index:
    """`index` once for each contrast, where there are several."""
    if len(contrasts) == 1:
        return index
    return pd.concat(dict.fromkeys(contrasts, pd.Series(0, index)), names=["contrast"]).index
