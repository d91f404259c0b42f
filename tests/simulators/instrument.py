"""A treatment that is confounded, and an instrument that is not."""

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from scipy.special import expit

import orthostat
from tests.simulators.case import SCHOOLS, Case, least_squares, skewed_noise, units


def encouragement(n=4000, seed=0, one_sided=False):
    """Compliers' effect is 1 + x. Those who always take the treatment differ from the rest."""
    rng = np.random.default_rng(seed)
    x, w, kind = rng.normal(size=n), rng.normal(size=n), rng.random(n)
    z = 1 * (rng.random(n) < 1 / (1 + np.exp(-0.5 * w)))
    always = (kind < 0.2) & (not one_sided)
    t = 1 * (always | ((kind > 0.4) & (z == 1)))
    return pd.DataFrame(
        {"y": t * (1 + x + 3 * always) + w - 2 * kind + rng.normal(size=n), "t": t, "z": z, "x": x, "w": w}
    )


def rare_offer(rng):
    """Three in ten get the offer. Compliers gain 1 on average, and the tenth who always take it up gain 4."""
    data = units(rng, 1500)
    z = rng.binomial(1, expit(0.6 * data.w - 0.9))
    reluctance = rng.random(len(data))
    always = reluctance < 0.1
    t = 1 * (always | ((reluctance < 0.8) & (z == 1)))
    effect = 1 + data.x + 3 * always + 0.7 * data.shock
    return data.assign(z=z, t=t, y=effect * t + 3 * data.w - 2 * reluctance + skewed_noise(rng, 0.5 + t))


def shifted_dose(rng):
    """A skewed instrument moves a dose, whose effect is 1 + x."""
    data = units(rng, 1000)
    z = 0.6 * data.w + rng.gamma(4, 0.5, len(data)) - 2
    hidden = rng.normal(size=len(data))
    t = z + 0.7 * hidden
    effect = 1 + data.x + 0.7 * data.shock
    return data.assign(z=z, t=t, y=effect * t + 3 * data.w + hidden + skewed_noise(rng, 0.5 + 0.5 * z.abs()))


def courts(rng, judges=100, strength=10, cases=40, cell=0, together=1, varies=True):
    """Judges with unequal caseloads, ten to a court, whose first-stage F is about `strength`; and the true effect.

    Those whom only a harsh judge detains are hurt more, if the effect `varies`, and differ in their outcomes anyway.
    A court has a term for about each `cell` cases, with effects of its own. A household's `together` cases share a
    judge and most of their noise.
    """
    load = rng.lognormal(0, 0.6, judges)
    load /= load.sum()
    court = np.arange(judges) // 10 if cell else np.zeros(judges, int)

    def within_court(values):
        return values - (np.bincount(court, load * values) / np.bincount(court, load))[court]

    harshness = within_court(rng.uniform(-1, 1, judges))
    harshness *= np.sqrt((strength - 1) * 0.22 / cases / (load @ harshness**2))
    households = judges * cases
    household = np.repeat(np.arange(households), together)
    judge = rng.choice(judges, households, p=load)[household]
    terms = np.maximum(np.bincount(court, load) * households // (cell or households), 1).astype(int)
    term = rng.integers(0, terms[court[judge[::together]]])[household]
    shift = rng.uniform(-1, 1, (court.max() + 1, terms.max()))[court[judge], term] * bool(cell)

    n = len(judge)
    resistance = np.where(rng.random(n) < 0.7, rng.random(households)[household], rng.random(n))
    t = 1 * (resistance < 0.45 + harshness[judge] + 0.05 * shift)
    slope = 3.0 * varies
    noise = skewed_noise(rng, 0.3 + 0.4 * t) + 0.3 * rng.normal(size=households)[household]
    y = t * (1 + slope * (resistance - 0.45)) + 3 * resistance + 2 * shift + noise
    # The slope of the judges' mean outcomes on their detention rates.
    rate = np.clip(0.45 + harshness, 0, 1)
    gain = rate + slope * (rate**2 / 2 - 0.45 * rate)
    truth = load @ (within_court(rate) * gain) / (load @ within_court(rate) ** 2) if strength > 1 else 1.0
    columns = {"y": y, "t": t, "judge": judge, "court": court[judge], "term": term, "household": household}
    return pd.DataFrame(columns | {"x": rng.normal(size=n)}), truth


def unmoved_group(rng, n=1500, strength=0.0, binary=False):
    """The effect is 1 throughout. In group b, where x is high, the instrument moves the treatment by `strength`."""
    x = rng.uniform(-1, 1, n)
    g = np.where(x > 0.3, "b", "a")
    z = 1.0 * (rng.random(n) < 0.35)
    hidden = rng.normal(size=n)
    unit = rng.integers(0, n // 6, n)
    fixed = rng.normal(size=n)[unit]
    t = np.where(g == "a", 1.2, strength) * z + hidden + 0.3 * fixed
    t = 1 * (t > 0.5) if binary else t
    y = t + 2 * hidden + x + fixed + skewed_noise(rng, 0.5 + 0.5 * z)
    return pd.DataFrame({"y": y, "t": t, "z": z, "x": x, "g": g, "unit": unit})


def bent_first_stage(rng, n=1500):
    """The effect is 1, and the dose is mostly a parabola in the instrument."""
    w, hidden = rng.normal(size=(2, n))
    z = 0.5 * w + rng.normal(size=n)
    t = 0.3 * z + 0.5 * z**2 + w + hidden
    return pd.DataFrame({"y": t + 2 * w + hidden + skewed_noise(rng, 0.5 + 0.3 * np.abs(z)), "t": t, "z": z, "w": w})


def examiners(rng):
    """Thirty examiners with unequal caseloads set a dose, whose effect is 1 + x. High w goes to the generous ones."""
    data = units(rng, 1500)
    # No school is so small that a slope of its own would fit it exactly.
    data.loc[: 3 * SCHOOLS - 1, "school"] = np.arange(3 * SCHOOLS) % SCHOOLS
    data = data.assign(fold=data.school % 2, shock=rng.normal(size=SCHOOLS)[data.school])
    z = np.floor(30 * expit(0.5 * data.w + rng.normal(size=len(data)))).astype(int)
    hidden = rng.normal(size=len(data))
    t = 0.06 * z + 0.5 * np.sin(2.0 * z) + 0.7 * hidden
    effect = 1 + data.x + 0.7 * data.shock
    y = effect * t + 3 * data.w + hidden + skewed_noise(rng, 0.5 + 0.03 * z)
    return data.assign(z=z.map("examiner {:02}".format), t=t, y=y)


def two_stage_least_squares(data, controls="1", instruments="z"):
    """The coefficient on t and its standard error, weighted and clustered by school."""
    first = smf.wls(f"t ~ {instruments} + {controls}", data, weights=data.weight).fit()
    predicted = data.assign(t=first.fittedvalues)
    effect, _ = least_squares(f"y ~ t + {controls}", "t", predicted)
    # With this outcome the second stage has the same coefficients, and the residuals of the actual treatment.
    return least_squares(f"y ~ t + {controls}", "t", predicted.assign(y=data.y - effect * first.resid))


def leaving_out(data, controls="g"):
    """The leave-out estimate and its error, from an n by n matrix G and the exact sum over pairs of schools."""
    root = np.sqrt(data.weight.to_numpy())
    w, z = (pd.get_dummies(data[name]).to_numpy(float) * root[:, None] for name in (controls, "z"))
    school = pd.get_dummies(data.school).to_numpy(float)
    turns = data.groupby("school").z.min().sort_values(kind="stable").index
    fold = turns.get_indexer(data.school) % 25

    def within(values):
        return values - w @ np.linalg.lstsq(w, values)[0]

    g = np.zeros((len(data), len(data)))
    both = np.hstack([z, w])
    ridge = np.diag([0.01 * (z**2).sum(0).mean()] * z.shape[1] + [0] * w.shape[1])
    for own in (fold == k for k in range(25)):
        slopes = np.linalg.solve(both[~own].T @ both[~own] + ridge, both[~own].T)[: z.shape[1]]
        g[np.ix_(own, ~own)] = within(z)[own] @ slopes
    y, t = (within(data[name].to_numpy() * root) for name in "yt")
    instrument = within(g @ t)
    effect = instrument @ y / (instrument @ t)
    e = y - effect * t
    v = t - instrument * (instrument @ t) / (instrument @ instrument)
    totals = (instrument * e + v * (g.T @ e)) @ school
    pairs = (school.T * e) @ g @ (school.T * v).T
    variance = totals @ totals - np.sum(pairs**2 + pairs * pairs.T)
    factor = (len(data) - 1) / (len(data) - w.shape[1] - 1) * len(totals) / (len(totals) - 1)
    return effect, np.sqrt(factor * variance) / abs(instrument @ t)


COMPLIERS = Case(
    entry=orthostat.cate, simulate=rare_offer, options={"instrument": "z"}, truth=1, textbook=two_stage_least_squares
)
PARTIALLY_LINEAR = Case(
    entry=orthostat.cate,
    simulate=shifted_dose,
    options={"instrument": "z"},
    truth=1,
    empty_plots=("overlap",),
    dimension={"y": 1, "t": -1, "z": 0},
    textbook=two_stage_least_squares,
)
EXAMINERS = Case(
    entry=orthostat.cate,
    simulate=examiners,
    options={"instrument": "z", "absorb": "g"},
    truth=1,
    empty_plots=("overlap", "balance", "orthogonality"),
    dimension={"y": 1, "t": -1},
    textbook=leaving_out,
)
