"""A continuous treatment that is as good as random given the covariates."""

import orthostat
from tests.simulators.case import Case, skewed_noise, slope_on_treatment, units


def skewed_dose(rng):
    """One more unit has the effect 1 + x, and more in some schools than in others."""
    data = units(rng, 1000)
    t = 0.6 * data.w + rng.gamma(4, 0.5, len(data)) - 2
    effect = 1 + data.x + 0.7 * data.shock
    return data.assign(t=t, y=effect * t + 3 * data.w + skewed_noise(rng, 0.5 + 0.5 * t.abs()))


PARTIALLY_LINEAR = Case(
    entry=orthostat.cate,
    simulate=skewed_dose,
    truth=1,
    dimension={"y": 1, "t": -1},
    empty_plots=("overlap",),
    textbook=slope_on_treatment,
)
