"""Confounders that smooth terms in few variables miss. The treatment's log odds and the outcome both move with g."""

import numpy as np
import pandas as pd
from scipy.special import expit

EFFECT = 0.5


def _normal(rng, rows, width=6):
    return pd.DataFrame(rng.normal(size=(rows, width))).add_prefix("x")


def season(rng, rows):
    """Ten years of days, as a number."""
    table = _normal(rng, rows).assign(x0=rng.integers(3650, size=rows))
    return table, np.sin(2 * np.pi * table.x0 / 365)


def parity(rng, rows):
    table = _normal(rng, rows)
    return table, 0.7 * np.sign(table.x0 * table.x1 * table.x2)


def hot_spots(rng, rows):
    """Forty of width 0.03 on a unit map."""
    places = rng.random((rows, 2))
    distances = ((places[:, None] - rng.random((40, 2))) ** 2).sum(2)
    heat = np.exp(-distances / (2 * 0.03**2)).sum(1)
    return _normal(rng, rows).assign(x0=places[:, 0], x1=places[:, 1]), 0.7 * (heat - heat.mean()) / heat.std()


def oblique(rng, rows):
    table = _normal(rng, rows)
    return table, np.cos(2 * table.sum(axis=1) / 6**0.5)


def weekends(rng, rows):
    """As a day number."""
    table = _normal(rng, rows).assign(x0=rng.integers(3650, size=rows))
    return table, 1.4 * (table.x0 % 7 >= 5)


def weak(rng, rows):
    """A hundred linear confounders."""
    table = _normal(rng, rows, 100)
    return table, table @ rng.choice([-0.08, 0.08], 100)


def confounded(shape, rows, seed=0):
    """The formula and the data, with a constant effect."""
    rng = np.random.default_rng(seed)
    table, confounder = shape(rng, rows)
    treated = 1 * (rng.random(rows) < expit(confounder))
    outcome = EFFECT * treated + confounder + rng.normal(size=rows)
    return f"Y ~ T | 1 | {' + '.join(table)}", table.assign(T=treated, Y=outcome)


def many_levels(levels, size=15, seed=0):
    """Each level's u moves the treatment, the outcome and the effect, which averages `EFFECT` in the sample."""
    rng = np.random.default_rng(seed)
    group = np.arange(levels * size) // size
    u = rng.normal(size=levels)[group]
    u -= u.mean()
    treated = 1 * (rng.random(len(u)) < expit(u - 1))
    outcome = u + (EFFECT + 0.5 * u) * treated + rng.normal(size=len(u))
    data = pd.DataFrame({"Y": outcome, "T": treated, "x": rng.normal(size=len(u)), "g": group})
    return "Y ~ T | 1 | x + C(g)", data


def never_treated(rows, share=0.08, seed=0):
    """Units with the highest x cannot be treated. Their effect is -2, and the others' is 1."""
    rng = np.random.default_rng(seed)
    x, w = rng.random((2, rows))
    barred = x > 1 - share
    treated = 1 * ((rng.random(rows) < expit(w - 0.5)) & ~barred)
    outcome = np.where(barred, -2, 1) * treated + w + rng.normal(size=rows)
    return "Y ~ T | 1 | x + w", pd.DataFrame({"Y": outcome, "T": treated, "x": x, "w": w})
