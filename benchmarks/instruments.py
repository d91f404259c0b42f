"""Instruments: coverage with many judges, at any strength and in groups; and the gain from a bent first stage."""

from functools import partial

import numpy as np
import pandas as pd
from harness import by_case, options, run, show

import orthostat
from tests.simulators.instrument import bent_first_stage, courts, unmoved_group


def covers(table, truth):
    return (table["conf_low"] <= truth) & (truth <= table["conf_high"])


def judged(rng, keywords=(), **design):
    data, truth = courts(rng, **design)
    fit = orthostat.cate("y ~ t", data, instrument="judge", **dict(keywords))
    row = fit.ate().iloc[0]
    return {
        "covers": covers(row, truth),
        "error / se": (row["estimate"] - truth) / row["std_error"],
        "F": fit.first_stage_f,
    }


def few(rng, count, strength):
    """Continuous instruments, with a treatment that is nearly all confounding."""
    z = rng.gamma(4, 0.5, (count, 1000)) - 2
    hidden = rng.normal(size=1000)
    t = np.sqrt((strength - 1) / 1000) * z.sum(0) + hidden
    data = pd.DataFrame({"t": t, "y": t + hidden + (0.3 + 0.2 * np.abs(z[0])) * rng.normal(size=1000)})
    instruments = {f"z{j}": column for j, column in enumerate(z)}
    fit = orthostat.cate("y ~ t", data.assign(**instruments), instrument=list(instruments))
    return {"covers": covers(fit.ate().iloc[0], 1), "F": fit.first_stage_f}


def grouped(rng, keywords=(), **design):
    data = unmoved_group(rng, **design)
    fit = orthostat.cate("y ~ t | g + x", data, instrument="z", learner="linear", target="linear", **dict(keywords))
    groups = covers(fit.gate("g"), 1)
    return {
        "covers": covers(fit.ate().iloc[0], 1),
        "moved": groups["a"],
        "unmoved": groups["b"],
        "difference": covers(fit.gate("g", differences=True), 0).iloc[0],
        "blp": covers(fit.blp(), np.array([1, 0, 0])).mean(),
        "band": covers(fit.effect_curve("x"), 1).all(),
        "constant": fit.heterogeneity()["p_value"].iloc[0] > 0.05,
    }


def judged_groups(rng):
    """In group b, each case's judge is on record but had no say."""
    data, _ = courts(rng, judges=50, varies=False)
    unmoved = data.x > 0.5
    data.loc[unmoved, "judge"] = rng.permutation(data.judge[unmoved])
    data["g"] = np.where(unmoved, "b", "a")
    fit = orthostat.cate("y ~ t | g", data, instrument="judge", learner="linear", target="linear")
    groups = covers(fit.gate("g"), 1)
    return {"moved": groups["a"], "unmoved": groups["b"], "constant": fit.heterogeneity()["p_value"].iloc[0] > 0.05}


def bent(rng):
    data = bent_first_stage(rng)
    own, textbook = (
        orthostat.cate("y ~ t | 1 | w", data, instrument="z", learner=learner).ate().iloc[0]
        for learner in ("auto", "linear")
    )
    length = (own["conf_high"] - own["conf_low"]) / (2 * 1.96 * textbook["std_error"])
    return {"covers": covers(own, 1), "length / 2SLS's": length}


CELLS = {"absorb": "court^term", "cluster": "household"}
COURTS = {"absorb": "court^term"}
CASES = {
    **{
        f"judges: {judges}, F {strength}": partial(
            judged, judges=judges, strength=strength, cases=max(30, 5 * strength)
        )
        for judges, strength in [(20, 1), (20, 5), (20, 20), (100, 2), (100, 5), (100, 20), (1000, 1), (1000, 5)]
    },
    "cells: 8 cases each": partial(judged, judges=200, strength=5, cell=8, keywords=CELLS),
    "clusters: court": partial(judged, judges=200, strength=5, cell=8, keywords=COURTS | {"cluster": "court"}),
    "clusters: household": partial(judged, strength=5, together=3, cell=30, keywords=CELLS),
    "clusters: judge": partial(judged, strength=5, cell=100, keywords=COURTS | {"cluster": "judge"}),
    **{
        f"few: {count}, F {strength}": partial(few, count=count, strength=strength)
        for count, strength in [(1, 1), (1, 10), (1, 200), (2, 5), (2, 40), (5, 1), (5, 5), (5, 100)]
    },
    "groups: dose": grouped,
    "groups: binary": partial(grouped, binary=True),
    "groups: absorbed": partial(grouped, strength=0.15, keywords={"absorb": "unit"}),
    "groups: judges": judged_groups,
    "bent": bent,
}


def draw(case, seed):
    return case(np.random.default_rng([1, seed]))


if __name__ == "__main__":
    show("Coverage of 95% intervals", by_case(run(draw, CASES, options(__doc__, 200))))
