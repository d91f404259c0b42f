"""Panels in which some units adopt a treatment."""

import numpy as np
import pandas as pd

import orthostat
from tests.simulators.case import Case, skewed_noise, slope_on_treatment, units


def panel(n=1500, seed=0, drift=0.0):
    """Trends depend on x, as does adoption. The effect is 1 + x from 2003 on."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    units = pd.DataFrame({"id": range(n), "x": x, "group": 1 * (rng.random(n) < 1 / (1 + np.exp(0.5 - 0.7 * x)))})
    long = units.merge(pd.DataFrame({"year": range(2000, 2005)}), how="cross")
    long["t"] = long.group * (long.year >= 2003)
    trend = (0.5 * long.x + drift * long.group) * (long.year - 2000)
    return long.assign(y=2 * long.group + trend + long.t * (1 + long.x) + rng.normal(size=len(long)))


def rare_adoption(rng):
    """A quarter adopt in 2002. Their w is higher by 0.6, which steepens their trend and raises their effect.

    That effect averages 1.3 in 2002 and 2.6 in 2003.
    """
    data = units(rng, 700)
    data["adopts"] = rng.binomial(1, 0.25, len(data))
    data["w"] += 0.6 * data.adopts
    data = data.merge(pd.DataFrame({"year": range(2000, 2004)}), how="cross")
    t = data.adopts * (data.year >= 2002)
    effect = (1 + data.x + 0.5 * data.w + 0.7 * data.shock) * (data.year - 2001)
    untreated = 2 * data.adopts + 3 * data.w * (data.year - 2000)
    return data.assign(t=t, y=effect * t + untreated + skewed_noise(rng, 0.5 + data.adopts))


def changes(data, years):
    """Each unit's row for 2001, with `t` for whether it adopts and `y` for its mean change from then to `years`."""
    before = data[data.year == 2001].set_index("id")
    after = data[data.year.isin(years)].groupby("id").y.mean()
    return before.assign(t=before.adopts, y=after - before.y).dropna(subset="y")


ONE_DATE = Case(
    entry=orthostat.did,
    simulate=rare_adoption,
    options={"unit": "id", "time": "year"},
    truth=1.95,
    textbook=lambda data: slope_on_treatment(changes(data, [2002, 2003])),
    faults={"zero_weights_are_absent_rows": "Weights are read from one period, so zeros in the others are ignored."},
)
