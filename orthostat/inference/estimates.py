"""Estimates with their covariance, and the one place that turns influences into a covariance."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Self

import numpy as np
import pandas as pd
from scipy import special

from orthostat.core.rows import Array, Rows, group_sums
from orthostat.data.sample import Sample
from orthostat.errors import OrthostatError, listing, warn

DRAWS = 10_000
# Wide covariances pool the clusters beyond this many, which keeps them unbiased.
POOLS, WIDE = 4096, 60


def critical_value(level: float, df: Array | float) -> Array:
    if not isinstance(level, Real) or not 0 < level < 1:
        raise OrthostatError(f"level={level!r} must lie between 0 and 1, as 0.95 does.")
    return special.stdtrit(np.maximum(df, 1), (1 + level) / 2)


def satterthwaite(variances: Array, df: Array) -> Array:
    """The degrees of freedom of sums of estimates, from a row of the parts' variances for each sum."""
    shares = (variances + 1e-300) / (variances + 1e-300).sum(1, keepdims=True)
    return np.minimum(1 / (shares**2 / df).sum(1), df.max())


def tidy_table(index: pd.Index, estimate: Array, std_error: Array, df: Array | float, critical: Array) -> pd.DataFrame:
    """An estimate that rests on one row or cluster has no standard error."""
    if (lone := np.broadcast_to(np.less(df, 0.3), len(index))).any():
        warn(f"No standard error can be given for {listing(index[lone])}: the estimate rests on one row or cluster.")
    std_error, df = np.where(lone, np.nan, std_error), np.maximum(df, 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        statistic = np.where((estimate == 0) & (std_error == 0), 0, np.abs(estimate) / std_error)
    columns = {"estimate": estimate, "std_error": std_error, "p_value": 2 * special.stdtr(df, -statistic)}
    return pd.DataFrame(
        columns | {"conf_low": estimate - critical * std_error, "conf_high": estimate + critical * std_error}, index
    )


def gaussian_draws(covariance: Array, count: int = DRAWS) -> Array:
    scale = np.sqrt(np.maximum(np.diag(covariance), 1e-300))
    values, vectors = np.linalg.eigh(covariance / np.outer(scale, scale))
    root = (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T
    return np.random.default_rng(0).standard_normal((count, len(scale))) @ root * scale


def joint_level(standardized_draws: Array, level: float) -> float:
    """The pointwise level at which all of these normal variables are covered together."""
    return float(2 * special.ndtr(np.quantile(np.abs(standardized_draws).max(1), level)) - 1)


@dataclass(frozen=True, eq=False)
class Estimates:
    index: pd.Index
    estimate: Array
    covariance: Array
    df: Array

    @property
    def std_error(self) -> Array:
        return np.sqrt(np.maximum(np.diag(self.covariance), 0))

    def _draws(self) -> Array:
        return gaussian_draws(np.nan_to_num(self.covariance)) / np.where(self.std_error > 0, self.std_error, np.inf)

    def tidy(self, level: float = 0.95, joint: bool = False) -> pd.DataFrame:
        critical = critical_value(level, self.df)
        if joint:
            critical = np.maximum(critical, critical_value(joint_level(self._draws(), level), self.df))
        return tidy_table(self.index, self.estimate, self.std_error, self.df, critical)

    def combine(self, matrix: Array, index: pd.Index) -> Self:
        """Linear combinations, each with Satterthwaite's degrees of freedom."""
        df = satterthwaite(matrix**2 * np.diag(self.covariance), self.df)
        return type(self)(index, matrix @ self.estimate, matrix @ self.covariance @ matrix.T, df)

    def blanked(self, unknown: Array) -> Self:
        mask = np.where(unknown, np.nan, 1.0)
        return replace(
            self,
            estimate=self.estimate * mask,
            covariance=self.covariance * np.outer(mask, mask),
            df=np.where(unknown, 1, self.df),
        )

    def adjusted_p_values(self) -> Array:
        """Romano and Wolf's step-down, on draws from the estimates' joint normal distribution."""
        p_values = self.tidy()["p_value"].to_numpy()
        order = np.argsort(p_values)
        largest = np.maximum.accumulate(np.abs(self._draws())[:, order[::-1]], axis=1)[:, ::-1]
        simulated = (largest >= -special.ndtri(p_values[order] / 2)).mean(0)
        adjusted = np.empty(len(order))
        adjusted[order] = np.maximum.accumulate(np.maximum(simulated, p_values[order]))
        return adjusted


def _absorbed_parameters(sample: Sample) -> int:
    """Fixed effects use up degrees of freedom, unless they lie within clusters."""
    if not sample.absorbed or sample.levels is None:
        return 0
    clusters = pd.Series(sample.position if sample.cluster is None else sample.cluster)
    spans = [clusters.groupby(codes).nunique() for codes in sample.levels.T]
    return sum(len(span) - 1 for span in spans if (span > 1).any())


def sandwich(
    rows: Rows[Sample], terms: Callable[[Sample], tuple[Array, Array | None]], size: int, fitted: int
) -> tuple[Array, Array]:
    """The covariance of sums of influences, and each one's degrees of freedom.

    `terms` gives the n by `size` influences, already weighted, and their variances under equal noise. The covariance
    has Stata's correction for `fitted` parameters. The degrees of freedom are the effective number of clusters less
    one, so an estimate that rests on a few clusters gets a wider interval.
    """
    counts = [min(count, POOLS) if size > WIDE else count for count in rows.held.cluster_counts]

    def sums(sample: Sample) -> tuple:
        influence, leverage = terms(sample)
        leverage = np.ones((len(sample), 1)) if leverage is None else leverage
        if sample.clusters is None:
            return len(sample), influence.T @ influence, leverage.sum(0), (leverage**2).sum(0)
        both = np.column_stack([np.ones(len(sample)), influence, leverage])
        return len(sample), *(group_sums(both, codes % count, count) for codes, count in zip(sample.clusters.T, counts))

    n, *totals = rows.sum(sums, blocks=not rows.held.absorbed and max(counts, default=0) <= POOLS)
    correction = (n - 1) / max(n - fitted - _absorbed_parameters(rows.held), 1)
    if not counts:
        meat, leverage, squares = totals
        return meat * correction * n / (n - 1), np.resize(_effective(leverage, squares), size)
    ways = []
    for total in totals:
        clusters, influence = np.count_nonzero(total[:, 0]), total[:, 1 : size + 1]
        ways.append(influence.T @ influence * correction * clusters / max(clusters - 1, 1))
    df = np.min([_effective(t[:, size + 1 :].sum(0), (t[:, size + 1 :] ** 2).sum(0)) for t in totals[:2]], axis=0)
    if len(ways) == 1:
        return ways[0], np.resize(df, size)
    # The two-way formula can come out below a one-way variance, or negative, by chance.
    both = ways[0] + ways[1] - ways[2]
    shortfall = np.maximum(np.maximum(np.diag(ways[0]), np.diag(ways[1])) - np.diag(both), 0)
    scale = np.sqrt(np.maximum(np.diag(both) + shortfall, 1e-300))
    values, vectors = np.linalg.eigh((both + np.diag(shortfall)) / np.outer(scale, scale))
    return (vectors * np.maximum(values, 0)) @ vectors.T * np.outer(scale, scale), np.resize(df, size)


def _effective(leverage: Array, squares: Array) -> Array:
    return np.maximum(leverage**2 / np.maximum(squares, 1e-300) - 1, 1e-3)


def weighted_means(rows: Rows[Sample], values: Callable[[Sample], Array], index: pd.Index) -> Estimates:
    total, weight = rows.sum(lambda sample: (sample.weight @ values(sample), sample.weight.sum()), blocks=False)
    mean = total / weight

    def terms(sample: Sample) -> tuple[Array, Array]:
        return sample.weight[:, None] * (values(sample) - mean) / weight, sample.weight[:, None] ** 2

    return Estimates(index, mean, *sandwich(rows, terms, len(mean), 1))


def labelled(contrasts: list[str], index: pd.Index) -> pd.Index:
    """`index` once for each contrast, where there are several."""
    if len(contrasts) == 1:
        return index
    return pd.concat(dict.fromkeys(contrasts, pd.Series(0, index)), names=["contrast"]).index
