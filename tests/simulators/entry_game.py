"""Markets that each of two firms may enter."""

import numpy as np
import pandas as pd
from scipy.special import expit

import orthostat
from orthostat import Loss
from tests.simulators.case import Case, units


def log_loss(theta, z, g):
    index = theta[0] + theta[1] * g["rival"]
    return np.logaddexp(0, index) - z["y"] * index


ENTRY = Loss(log_loss, {"rival": "t"}, outputs=["payoff", "b"], constants=1)


def markets(n=6000, seed=0):
    rng = np.random.default_rng(seed)
    x, w = rng.normal(size=(2, n))
    rival = expit(0.5 * x + 1.5 * w)
    return pd.DataFrame(
        {"a": 1 * (rng.random(n) < expit(0.5 + x - 2 * rival)), "b": 1 * (rng.random(n) < rival), "x": x, "w": w}
    )


def cautious_entrant(rng):
    """The rival t enters a third of markets, and lowers the log odds that y enters by 2. z shifts only the rival."""
    data = units(rng, 2000)
    z = 0.6 * data.w + rng.normal(size=len(data))
    rival = expit(1.5 * z - 1)
    entry = expit(0.5 * data.x + data.w - 2 * rival)
    return data.assign(z=z, t=rng.binomial(1, rival), y=rng.binomial(1, entry))


TWO_PLAYERS = Case(
    entry=orthostat.entry_game,
    simulate=cautious_entrant,
    formula="y ~ t | x + w | z",
    answer=lambda fit: fit.tidy().iloc[-1],
    truth=-2,
    dimension={},
    empty_plots=("overlap", "balance"),
    textbook=None,
)
