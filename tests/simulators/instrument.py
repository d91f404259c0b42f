"""A treatment that is confounded, and an instrument that is not."""

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from scipy.special import expit

import orthostat
from tests.simulators.case import Case, least_squares, skewed_noise, units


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


def two_stage_least_squares(data, controls="1", instruments="z"):
    """The coefficient on t and its standard error, weighted and clustered by school."""
    first = smf.wls(f"t ~ {instruments} + {controls}", data, weights=data.weight).fit()
    predicted = data.assign(t=first.fittedvalues)
    effect, _ = least_squares(f"y ~ t + {controls}", "t", predicted)
    # With this outcome the second stage has the same coefficients, and the residuals of the actual treatment.
    return least_squares(f"y ~ t + {controls}", "t", predicted.assign(y=data.y - effect * first.resid))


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
