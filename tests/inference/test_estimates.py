"""Stacked and combined estimates, against one regression that holds them all."""

from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.stats.sandwich_covariance import cov_cluster, cov_cluster_2groups

from orthostat import OrthostatError
from orthostat.fitting.loss import Scores
from orthostat.inference.estimates import Estimates
from orthostat.inference.moments import Moment, ones, project, solved, weighted_means
from orthostat.inference.sandwich import POOLS
from tests.helpers import quick
from tests.simulators.case import skewed_noise, units

ONE, TWO, THREE, FOUR = (pd.RangeIndex(count) for count in (1, 2, 3, 4))
DIFFERENCE = np.array([[1.0, -1.0]])


@pytest.fixture(scope="module")
def data():
    """Two outcomes that share their noise, and shocks by school and by year. The index is not the row's number."""
    rng = np.random.default_rng(0)
    data = units(rng, 3000)
    year = rng.integers(60, size=len(data))
    by_year = rng.normal(size=60)[year]
    shared = data.shock + by_year * (1 + data.x) + skewed_noise(rng, 1 + data.x.abs())
    later = 2 * data.x + 0.7 * shared + data.shock * data.x + rng.normal(size=len(data))
    data = data.assign(year=year, t=rng.integers(2, size=len(data)), y=data.x + shared, later=later)
    return data.set_axis(rng.integers(50, size=len(data)))


def rows_of(data, **keywords):
    return quick("y ~ t | x", data, weights="weight", **keywords)._fit.dataset.rows


def line(rows, outcome, where):
    """The least-squares intercept and slope on x, in the rows of a query."""

    def scores(sample):
        unit = np.ones((len(sample), 1))
        return Scores(sample.frame[[outcome]].to_numpy(), unit, unit)

    def basis(sample):
        return np.vstack([ones(sample), sample.frame["x"]])

    return project(rows.where(lambda sample: sample.frame.eval(where).to_numpy()), scores, basis, TWO)


def mean(rows, where, outcome="y"):
    sample = rows.held[rows.held.frame.eval(where).to_numpy()]
    return weighted_means(sample, sample.frame[[outcome]].to_numpy(), ONE)


def two_lines(rows):
    return Estimates.stack([line(rows, "y", "w < 1"), line(rows, "later", "w > -0.5 and school > 20")], FOUR)


def one_regression(data, ways):
    """The coefficients of `two_lines` and their covariance, from a copy of each row for each line that it is in."""
    first = data.query("w < 1").assign(first=1, second=0)
    second = data.query("w > -0.5 and school > 20").assign(first=0, second=1, y=lambda rows: rows.later)
    long = pd.concat([first, second], ignore_index=True)
    fit = smf.wls("y ~ 0 + first + I(first * x) + second + I(second * x)", long, weights=long.weight).fit()
    groups = [long[way].to_numpy() for way in ways]
    covariance = cov_cluster(fit, *groups) if len(groups) == 1 else cov_cluster_2groups(fit, *groups)[0]
    return fit.params.to_numpy(), covariance


def assert_same_distribution(estimates, estimate, covariance, tolerance=0.01):
    """The tolerance is in units of the variances. Small-sample factors differ by less than the default."""
    scale = np.sqrt(np.outer(np.diag(covariance), np.diag(covariance)))
    assert_allclose(estimates.estimate, estimate, rtol=1e-8)
    assert_allclose(estimates.covariance / scale, covariance / scale, atol=tolerance)


@pytest.mark.parametrize("cluster", [None, ["school"], ["school", "year"]], ids=str)
def test_a_stack_on_different_rows_is_one_regression(data, cluster):
    estimate, covariance = one_regression(data, cluster or ["id"])
    stacked = two_lines(rows_of(data, cluster=cluster))
    assert covariance[0, 2] > 0.3 * np.sqrt(covariance[0, 0] * covariance[2, 2])
    assert_same_distribution(stacked, estimate, covariance)

    matrix = np.array([[1.0, 0, -1, 0], [0, 1, 0, -2]])
    again = Estimates.stack([stacked.combine(matrix, TWO), stacked.take(np.array([3, 0]), TWO)], FOUR)
    both = np.vstack([matrix, np.eye(4)[[3, 0]]])
    assert_same_distribution(again, both @ estimate, both @ covariance @ both.T, tolerance=0.02)


@pytest.mark.parametrize("cluster", [None, "school"])
def test_partitions_stack_as_rows_in_memory_do(data, cluster):
    partitioned = dd.from_pandas(data.reset_index(drop=True), npartitions=3)
    stacked = two_lines(rows_of(partitioned, cluster=cluster))
    assert_same_distribution(stacked, *one_regression(data, [cluster or "id"]))


def test_partitions_with_more_rows_than_pools_keep_their_correlations(data):
    many = data.sample(3 * POOLS, replace=True, random_state=0, ignore_index=True).assign(id=lambda rows: rows.index)
    stacked = two_lines(rows_of(dd.from_pandas(many, npartitions=3)))
    assert_same_distribution(stacked, *one_regression(many, ["id"]), tolerance=3 / np.sqrt(POOLS))


def test_clusters_are_matched_by_label_and_in_either_order(data):
    whole = rows_of(data, cluster=["school", "year"])
    fewer = rows_of(data[data.school > 20].iloc[::-1], cluster=["year", "school"])
    stacked = Estimates.stack([line(whole, "y", "w < 1"), line(fewer, "later", "w > -0.5")], FOUR)
    assert_same_distribution(stacked, *one_regression(data, ["school", "year"]))


def test_different_ways_of_clustering_are_refused(data):
    parts = [mean(rows_of(data, cluster=cluster), "w < 1") for cluster in ("school", "year")]
    with pytest.raises(OrthostatError, match="clustered in different ways"):
        Estimates.stack(parts, TWO)


@pytest.mark.parametrize("cluster", [None, "school", ["school", "year"]], ids=str)
def test_an_unknown_part_spoils_only_what_uses_it(data, cluster):
    rows = rows_of(data, cluster=cluster)
    first = mean(rows, "w < 1")
    second = mean(rows, "id >= 0", "later")
    expected = Estimates.stack([first, second], TWO)

    values = np.column_stack([np.full(len(data), np.nan), data.later])
    half_known = weighted_means(rows.held, values, TWO)
    stacked = Estimates.stack([Estimates.unknown(ONE), first, half_known], FOUR)
    assert_same_distribution(stacked.take(np.array([1, 3]), TWO), expected.estimate, expected.covariance, 1e-8)
    table = stacked.combine(np.array([[0.0, 1, 0, -1], [1, 1, 0, 0], [0, 1, 1, 0]]), THREE).tidy()
    assert_allclose(table.iloc[:1], expected.combine(DIFFERENCE, ONE).tidy(), rtol=1e-6)
    assert table[["estimate", "std_error", "p_value"]].iloc[1:].isna().all(axis=None)
    assert np.isnan(stacked.adjusted_p_values()).tolist() == [True, False, True, False]

    restacked = Estimates.stack([first, half_known.combine(np.array([[0.0, 1]]), ONE)], TWO)
    assert_same_distribution(restacked, expected.estimate, expected.covariance, 1e-8)


def test_a_stack_of_unknowns_is_unknown():
    assert Estimates.stack([Estimates.unknown(ONE)] * 2, TWO).tidy()["estimate"].isna().all()


def test_an_unknown_variance_is_not_taken_for_zero(data):
    known = mean(rows_of(data), "w < 1")
    stacked = Estimates.stack([known, replace(known, covariance=np.full((1, 1), np.nan))], TWO)
    total = stacked.combine(np.ones((1, 2)), ONE)
    assert total.estimate == 2 * known.estimate
    assert np.isnan(total.std_error)


def test_parts_on_the_same_few_clusters_do_not_add_their_degrees_of_freedom():
    rng = np.random.default_rng(1)
    panel = pd.DataFrame({"unit": np.repeat(np.arange(100), 8), "year": np.tile(np.arange(8), 100), "weight": 1})
    panel = panel.assign(x=rng.normal(size=800), y=rng.normal(size=800), t=rng.integers(2, size=800))
    rows = rows_of(panel, cluster="unit")
    years = [mean(rows, f"unit < 5 and year == {year}") for year in range(8)]
    stacked = Estimates.stack([*years, mean(rows, "unit >= 5")], pd.RangeIndex(9))
    groups = stacked.combine(np.array([[1 / 8] * 8 + [0], [0] * 8 + [1]]), TWO)

    by_unit = panel.groupby("unit").y.mean()
    interval = stats.ttest_1samp(by_unit[:5], 0).confidence_interval()
    assert_allclose(groups.tidy().iloc[0][["conf_low", "conf_high"]], interval)
    welch = stats.ttest_ind(by_unit[:5], by_unit[5:], equal_var=False)
    for parts in (groups, Estimates.stack([groups], TWO)):
        assert_allclose(parts.combine(DIFFERENCE, ONE).tidy()["p_value"], welch.pvalue)


def test_sample_quantiles_have_their_known_covariance():
    """Quantiles p <= q of n draws have the covariance p (1 - q) / (n f_p f_q), for the density f."""
    rng = np.random.default_rng(2)
    n = 2000
    draws = pd.DataFrame({"y": rng.exponential(size=n), "x": rng.normal(size=n), "t": np.arange(n) % 2, "weight": 1})
    levels = np.array([0.25, 0.5, 0.9])
    quantiles = np.quantile(draws.y, levels)
    density = 1 - levels

    def moment(sample):
        residual = levels - (sample.y[:, None] <= quantiles)
        return Moment(ones(sample), residual, np.ones(residual.shape))

    estimates = solved(rows_of(draws), moment, quantiles[:, None], 1 / (n * density[:, None, None]), THREE)
    covariance = (np.minimum.outer(levels, levels) - np.outer(levels, levels)) / (n * np.outer(density, density))
    assert_same_distribution(estimates, quantiles, covariance, tolerance=0.001)
    assert_allclose(estimates.df, n - 1)
