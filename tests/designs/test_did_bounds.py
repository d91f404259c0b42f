"""Intervals for an event study whose trends need not be parallel."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

from orthostat import OrthostatError
from orthostat.designs.did.bounds import trend_bounds
from orthostat.designs.did.bounds.relative import RelativeMagnitudes
from orthostat.designs.did.bounds.smoothness import Smoothness
from orthostat.designs.did.bounds.study import EventStudy
from orthostat.inference.estimates import Estimates

# Callaway and Sant'Anna's minimum wage study, without covariates and with never-treated controls.
TIMES = np.array([-4, -3, -2, 0, 1, 2, 3])
ESTIMATES = np.array([0.0033064, 0.0250218, 0.0244587, -0.0199318, -0.0509574, -0.1372587, -0.1008114])
COVARIANCE = 1e-6 * np.array(
    [
        [597.894, 335.907, 210.815, 28.421, -82.464, -213.554, -171.692],
        [335.907, 328.295, 177.151, 38.226, -42.674, -131.136, -96.987],
        [210.815, 177.151, 202.675, 33.268, -40.357, -95.747, -64.341],
        [28.421, 38.226, 33.268, 139.863, 61.532, 43.721, 65.622],
        [-82.464, -42.674, -40.357, 61.532, 285.39, 360.401, 325.274],
        [-213.554, -131.136, -95.747, 43.721, 360.401, 1327.558, 865.574],
        [-171.692, -96.987, -64.341, 65.622, 325.274, 865.574, 1180.556],
    ]
)
ENDS = ["conf_low", "conf_high"]


def study(times=TIMES, estimates=ESTIMATES, covariance=COVARIANCE, df=1e9):
    return Estimates(pd.Index(times), np.asarray(estimates, float), covariance, np.full(len(times), df, float), list)


def bounds(study, relative=None, smoothness=None, event=0, level=0.95, reference=-1):
    return trend_bounds(study, reference, relative, smoothness, event, level)


def test_the_minimum_wage_study_agrees_with_other_packages():
    table = bounds(study(), relative=1, smoothness=[0, 0.02])[ENDS]
    assert table.index.names == ["restriction", "bound"]
    np.testing.assert_allclose(table.loc["relative"], [[-0.07349, 0.03833]], atol=1e-3)
    np.testing.assert_allclose(table.loc["smoothness"], [[-0.05133, 0.00650], [-0.04986, 0.05668]], atol=1e-5)


def test_the_default_is_a_widening_grid_of_relative_magnitudes():
    table = bounds(study())
    assert table.index.name == "relative"
    assert list(table.index) == [0, 0.5, 1, 1.5, 2]
    assert list(table) == ["estimate", *ENDS, "breakdown"]
    assert table["conf_low"].is_monotonic_decreasing
    assert table["conf_high"].is_monotonic_increasing


@pytest.mark.parametrize("level", [0.5, 0.9, 0.99])
@pytest.mark.parametrize("df", [2, 15, 1e9])
def test_no_violation_gives_the_t_interval(df, level):
    mean = np.isin(TIMES, [0, 2]) / 2
    expected = stats.t.interval(level, df, mean @ ESTIMATES, np.sqrt(mean @ COVARIANCE @ mean))
    np.testing.assert_allclose(bounds(study(df=df), 0, event=[0, 2], level=level).loc[0, ENDS], expected, rtol=1e-6)


def test_a_linear_trend_through_one_placebo_gives_the_t_interval():
    weights = np.array([2, 0, 1])
    covariance = COVARIANCE[2:5, 2:5]
    table = bounds(study(TIMES[2:5], ESTIMATES[2:5], covariance, df=4), smoothness=0, event=1)
    expected = stats.t.interval(0.95, 4, weights @ ESTIMATES[2:5], np.sqrt(weights @ covariance @ weights))
    np.testing.assert_allclose(table.loc[0, ENDS], expected)


def test_without_noise_the_intervals_are_what_the_restrictions_allow():
    # The reference is -2. The placebos' slopes are -1.5 and then 1, each over more than one period.
    exact = study([-7, -5, -1, 2], [0, -3, 50, 70], np.zeros((4, 4)))
    table = bounds(exact, relative=2, smoothness=0.1, event=[-1, 2], reference=-2)
    np.testing.assert_allclose(table.iloc[0], [60, 60 - 2 * 2.5 * 1.5, 60 + 2 * 2.5 * 1.5, 16])
    # Up to the reference the slope may have risen by one bound, and it rises by another in each period after.
    bias = np.mean([2, 2 + 3 + 4 + 5])
    np.testing.assert_allclose(table.iloc[1], [57.5, 57.5 - 0.1 * bias, 57.5 + 0.1 * bias, 57.5 / bias])


@pytest.mark.parametrize("times", [TIMES, np.array([-9, -5, -4, 0, 1, 4, 6])])
@pytest.mark.parametrize("bound", [0.0005, 0.003])
def test_no_linear_estimator_has_a_shorter_interval(times, bound):
    distance = times + 1
    hinges = [np.maximum(np.sign(knot + 0.5) * (distance - knot), 0) for knot in range(distance[0], distance[-1])]

    def half_length(free):
        weights = np.array([*free, 0, 0, 0.5, 0.5, 0])
        weights[2] = -(weights @ distance) / distance[2]
        error = np.sqrt(weights @ COVARIANCE @ weights)
        bias = bound * np.abs(hinges @ weights).sum()
        return error * np.sqrt(stats.ncx2.ppf(0.95, 1, (bias / error) ** 2))

    best = optimize.minimize(half_length, [-0.1, -0.1], method="Nelder-Mead", options={"fatol": 1e-10, "xatol": 1e-7})
    row = bounds(study(times), smoothness=bound, event=times[4:6]).iloc[0]
    assert row["conf_high"] - row["estimate"] == pytest.approx(best.fun, rel=1e-5)


@pytest.mark.parametrize("restriction", ["relative", "smoothness"])
@pytest.mark.parametrize("sign", [1, -1])
def test_the_interval_first_touches_zero_at_the_breakdown(restriction, sign):
    signed = study(estimates=sign * ESTIMATES)
    breakdown = bounds(signed, event=2, **{restriction: 0})["breakdown"].item()
    table = bounds(signed, event=2, **{restriction: breakdown * np.array([0, 0.3, 0.6, 0.999, 1.001])})
    assert list(table["conf_low"] * table["conf_high"] < 0) == [False, False, False, False, True]


def test_a_conclusion_may_always_or_never_break_down():
    assert (bounds(study(), 1, 0.01)["breakdown"] == 0).all()
    flat = study([-2, 0], [0, 5], np.diag([0.0, 1.0]))
    assert bounds(flat, 1)["breakdown"].item() == np.inf


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_results_follow_the_units(unit):
    plain = bounds(study(df=60), 1, 0.002, event=[1, 2])
    scaled = bounds(study(TIMES, unit * ESTIMATES, unit**2 * COVARIANCE, 60), 1, 0.002 * unit, event=[1, 2])
    np.testing.assert_allclose(scaled.to_numpy() / [[unit, unit, unit, 1], [unit] * 4], plain, rtol=1e-6)


def test_a_placebo_without_an_estimate_is_a_hole():
    blank = study().blanked(TIMES == -3)
    without = study().take(np.flatnonzero(TIMES != -3), pd.Index(TIMES[TIMES != -3]))
    pd.testing.assert_frame_equal(bounds(blank, 1, 0.002, event=2), bounds(without, 1, 0.002, event=2))


def test_a_singular_covariance_is_not_mined_for_an_estimator_without_variance():
    times = np.array([*range(-31, -1), 0])
    root = np.random.default_rng(0).normal(size=(len(times), 20)) / np.sqrt(20)
    table = bounds(study(times, np.zeros(len(times)), root @ root.T), smoothness=0)
    assert table["conf_high"].item() > 1


def coverage(restriction, bound, times, violation, clusters):
    """How often the interval holds a zero effect at time 1, when the covariance is estimated from clusters."""
    rng = np.random.default_rng(0)
    covered = []
    for _ in range(400):
        paths = rng.normal(size=(clusters, len(times) + 1))
        paths += 0.3 * rng.normal(size=paths.shape).cumsum(1)
        reference = np.sum(times < -1)
        changes = np.delete(paths - paths[:, [reference]], reference, axis=1) * np.sqrt(clusters)
        drawn = study(times, violation + changes.mean(0), np.cov(changes.T) / clusters, clusters - 1)
        interval = restriction(EventStudy.read(drawn, -1, 1), 0.9).interval(bound)
        covered.append(interval.conf_low <= 0 <= interval.conf_high)
    return np.mean(covered)


def test_relative_magnitudes_cover_at_the_edge_of_the_restriction():
    violation = np.array([-12, -12, 0, 12, 24, 36, 48])
    assert 0.87 <= coverage(RelativeMagnitudes, 1, TIMES, violation, clusters=30) <= 0.94


@pytest.mark.parametrize("bound", [0, 0.1])
def test_smoothness_covers_with_more_placebos_than_clusters(bound):
    times = np.array([*range(-31, -1), 0, 1])
    violation = 3 * (times + 1) + bound * (times + 1) ** 2 / 2
    assert 0.87 <= coverage(Smoothness, bound, times, violation, clusters=25) <= 0.96


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reference": -5}, "No placebo"),
        ({"relative": [1, -1]}, "relative=.*zero or more"),
        ({"relative": []}, "relative="),
        ({"relative": True}, "relative="),
        ({"smoothness": np.nan}, "smoothness="),
        ({"smoothness": np.inf}, "smoothness="),
        ({"smoothness": "0.1"}, "smoothness="),
        ({"event": 7}, "event=7.*0, 1, 2, 3"),
        ({"event": [0, -2]}, "after the reference"),
        ({"event": []}, "event="),
        ({"event": None}, "event="),
        ({"level": 95}, "level=95"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(OrthostatError, match=message):
        bounds(study(), **options)
