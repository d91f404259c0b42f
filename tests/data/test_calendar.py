"""A date brings its cycles."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import orthostat
from tests.helpers import covers, quick

RNG = np.random.default_rng(0)
MOMENTS = pd.Series(pd.Timestamp("2010-01-01") + pd.to_timedelta(RNG.uniform(0, 3650, 4000), "D")).dt.round("s")
DATES = MOMENTS.dt.normalize()


def confounded(when, confounder):
    """The effect is 0.5."""
    rng = np.random.default_rng(1)
    treated = 1 * (rng.random(len(when)) < expit(confounder))
    return pd.DataFrame({"when": when, "t": treated, "y": 0.5 * treated + confounder + rng.normal(size=len(when))})


def terms(fit):
    return list(fit.who_benefits().index)


@pytest.mark.parametrize(
    ("when", "confounder"),
    [
        (DATES, 1.4 * (DATES.dt.day_of_week >= 5)),
        (DATES.dt.date, np.sin(2 * np.pi * DATES.dt.day_of_year / 365)),
        (MOMENTS, np.cos(2 * np.pi * MOMENTS.dt.hour / 24)),
        (MOMENTS.dt.tz_localize("Etc/GMT-12"), 2 * (MOMENTS.dt.day_of_week == 0)),
        (DATES, (DATES.dt.day - 16) / 10),
    ],
    ids=["weekend", "season", "hour", "local Monday", "day of the month"],
)
def test_cycles_are_adjusted_for(when, confounder):
    data = confounded(when, confounder)
    assert covers(quick("y ~ t | 1 | when", data).ate().iloc[0], 0.5)
    assert not covers(quick("y ~ t", data).ate().iloc[0], 0.5)


def test_weekdays_have_their_own_names():
    data = confounded(DATES, 2 * (DATES.dt.day_name() == "Saturday"))
    message = quick("y ~ t | 1 | when", data, propensity=data.t.mean()).diagnostics(refit=False)["message"]["balance"]
    assert "when is a Saturday" in message


def test_cycles_are_controls_and_never_modifiers_or_regressors():
    data = confounded(DATES, 0.0)
    assert list(quick("y ~ t | when", data).tidy().index) == ["Intercept", "when"]
    assert list(orthostat.regress("y ~ when", data).tidy().index) == ["Intercept", "when"]


def test_only_cycles_that_the_dates_show_are_added():
    monthly = confounded(DATES.dt.to_period("M").dt.to_timestamp(), 0.0)
    assert terms(quick("y ~ t | when", monthly)) == ["when", "when: time of year (cosine)", "when: time of year (sine)"]
    waves = confounded(DATES.dt.to_period("Y").dt.to_timestamp(), 0.0)
    assert terms(quick("y ~ t | when", waves)) == ["when"]
