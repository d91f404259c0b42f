import numpy as np
import pandas as pd
from scipy.special import expit

from orthostat import Loss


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
