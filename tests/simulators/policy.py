"""Treatments that help some units and harm others."""

from scipy import stats
from scipy.special import expit

import orthostat
from tests.simulators.case import Case, skewed_noise, slope_on_treatment, units

# The best rule treats where x > 0, and gains E[max(2 x, 0)] for 2 x = Gamma(4) - 4.
BEST_GAIN = 4 * (stats.gamma.sf(4, 5) - stats.gamma.sf(4, 4))


def mixed_blessing(rng):
    """The effect is 2 x on average, and those with a high w are treated far more often."""
    data = units(rng, 1200)
    t = rng.binomial(1, expit(0.6 * data.w - 1.2))
    effect = 2 * data.x + 0.7 * data.shock
    return data.assign(t=t, y=effect * t + 3 * data.w + skewed_noise(rng, 0.5 + t))


TREE = Case(
    entry=orthostat.policy,
    simulate=mixed_blessing,
    formula="y ~ t | x + g | w",
    options={"depth": 1},
    answer=lambda fit: fit.value().iloc[0],
    truth=BEST_GAIN,
    # With no covariates, the confounded difference in means is so large that the rule treats everyone.
    textbook=slope_on_treatment,
    inner_splits=True,
)
