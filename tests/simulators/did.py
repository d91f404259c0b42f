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
)


def three_cohorts(rng):
    """Adopters have a w that is higher by 0.6, which steepens their trend and raises their effect.

    It averages 1.3 in the year of adoption and grows by as much each year. Of the treated unit-years, the
    cohorts of 2001, 2002 and 2003 have 0.1 * 3, 0.2 * 2 and 0.1, so the average is 1.3 * 1.3 / 0.8.
    """
    data = units(rng, 700)
    data["cohort"] = rng.choice([2001, 2002, 2003, 9999], len(data), p=[0.1, 0.2, 0.1, 0.6])
    data["w"] += 0.6 * (data.cohort < 9999)
    data = data.merge(pd.DataFrame({"year": range(2000, 2004)}), how="cross")
    t = 1 * (data.year >= data.cohort)
    effect = (1 + data.x + 0.5 * data.w + 0.7 * data.shock) * (data.year - data.cohort + 1)
    untreated = 2 * (data.cohort < 9999) + 3 * data.w * (data.year - 2000)
    return data.assign(t=t, y=effect * t + untreated + skewed_noise(rng, 0.5 + t))


def stacked_changes(data):
    """Each cell's regression on its own copy of the rows, and their average with R did's influence function."""
    wide = data.pivot(index="id", columns="year", values="y")
    unit = data.groupby("id").first()
    treated = pd.DataFrame(index=unit.index)
    controls = 0
    for cohort in (2001, 2002, 2003):
        for year in range(cohort, 2004):
            change = wide[year] - wide[cohort - 1]
            member = unit.weight * (unit.cohort == cohort)
            control = unit.weight * (unit.cohort > year)
            residual = change - np.average(change, weights=control)
            treated[cohort, year] = member * residual
            controls += member.sum() / control.sum() * control * residual
    mass = unit.weight * np.maximum(2004 - unit.cohort, 0)
    estimate = treated.sum(axis=None) / mass.sum()
    influence = (treated.sum(axis=1) - estimate * mass - controls).groupby(unit.school).sum() / mass.sum()
    return estimate, np.sqrt((influence**2).sum() * len(influence) / (len(influence) - 1))


def surveys(rng):
    """New people each year. Schools adopt in 2001 or 2002, and their pupils' w is higher by 0.6.

    The effect averages 1.3 on any treated pupil.
    """
    data = units(rng, 2400)
    data["year"] = rng.choice([2000, 2001, 2002], len(data), p=[0.4, 0.25, 0.35])
    # So that every school is seen every year.
    data.loc[:299, ["school", "fold", "year"]] = [(i % 100, i % 2, 2000 + i // 100) for i in range(300)]
    data["shock"] = data.groupby("school").shock.transform("last")
    data["adopter"] = data.school
    cohort = np.select([data.school % 5 == 0, data.school % 5 == 1], [2001, 2002], 9999)
    data["w"] += 0.6 * (cohort < 9999)
    t = 1 * (data.year >= cohort)
    effect = 1 + data.x + 0.5 * data.w + 0.3 * data.shock
    untreated = data.shock + 3 * data.w * (data.year - 2000)
    return data.assign(t=t, y=effect * t + untreated + skewed_noise(rng, 0.5 + t))


def changes_in_means(data):
    """The same as for a panel of the schools' means."""
    means = data.assign(y=data.y * data.weight).groupby(["school", "year"])[["y", "weight"]].sum()
    outcome = (means.y / means.weight).unstack()
    weight = means.weight.unstack()
    start = data[data.t == 1].groupby("school").year.min().reindex(outcome.index, fill_value=9999)
    totals, mass, controls = np.zeros((3, len(outcome)))
    for cohort, year in [(2001, 2001), (2001, 2002), (2002, 2002)]:
        change = outcome[year] - outcome[cohort - 1]
        member = (weight[year] * (start == cohort) * change.notna()).fillna(0)
        control = (weight[year] * (start > year) * change.notna()).fillna(0)
        residual = (change - np.average(change.fillna(0), weights=control)).fillna(0)
        totals += member * residual
        mass += member
        controls += member.sum() / control.sum() * control * residual
    estimate = totals.sum() / mass.sum()
    influence = (totals - estimate * mass - controls) / mass.sum()
    return estimate, np.sqrt((influence**2).sum() * len(influence) / (len(influence) - 1))


STAGGERED = Case(
    entry=orthostat.did,
    simulate=three_cohorts,
    options={"unit": "id", "time": "year"},
    truth=1.3 * 1.3 / 0.8,
    textbook=stacked_changes,
    empty_plots=("rate_map",),
    widening=0.02,
    shrinks=True,
)
CROSS_SECTIONS = Case(
    entry=orthostat.did,
    simulate=surveys,
    options={"group": "adopter", "time": "year"},
    truth=1.3,
    textbook=changes_in_means,
    widening=0.02,
    shrinks=True,
)
