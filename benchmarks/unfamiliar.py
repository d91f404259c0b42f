"""Error and pointwise coverage of the default on held-out families of random problems, beside grf and BCF."""

import harness
import numpy as np
import pandas as pd
import peers

import orthostat
from tests.simulators import problems

# Draws take these sizes in turn. The peers need about 12 seconds for each 1,000 rows.
ROWS = (1000, 2500, 6000)
# No setting was chosen with the seeds from here on in view.
FIRST_SEED = 6


def coverage(low, high, truth):
    return np.mean((low <= truth) & (truth <= high))


def measure(family, seed):
    problem = problems.draw(family, FIRST_SEED + seed, ROWS[seed % len(ROWS)])
    truth = problem.test.tau.to_numpy()
    ours = orthostat.cate(problem.formula, problem.train, n_jobs=1).predict_interval(problem.test)
    forest = peers.grf(problem)
    bayes = peers.bcf(problem)
    error = np.mean((ours["estimate"] - truth) ** 2)
    margin = 1.96 * forest["std_error"]
    return {
        "error": error,
        "grf": np.mean((forest["effect"] - truth) ** 2),
        "BCF": np.mean((bayes["effect"] - truth) ** 2),
        "coverage": coverage(ours["conf_low"], ours["conf_high"], truth),
        "grf coverage": coverage(forest["effect"] - margin, forest["effect"] + margin, truth),
        "BCF coverage": coverage(bayes["conf_low"], bayes["conf_high"], truth),
        "width": np.mean(ours["conf_high"] - ours["conf_low"]) / np.sqrt(error),
    }


def summarize(draws):
    """By family and then overall. Errors are geometric means, and the better peer is chosen for each family."""
    errors = draws[["error", "grf", "BCF"]].groupby("case", sort=False).apply(harness.geometric_mean)
    errors["better"] = errors[["grf", "BCF"]].min(axis=1)
    ratios = errors.drop(columns="error").rdiv(errors["error"], axis=0)
    intervals = harness.by_case(draws.drop(columns=["error", "grf", "BCF"]))
    table = ratios.join(intervals)
    table.loc["all"] = pd.concat([harness.geometric_mean(ratios), intervals.mean()])
    return table


if __name__ == "__main__":
    chosen = harness.options(__doc__, draws=3, families="'tuning', to run the families that the default was tuned on")
    families = problems.TUNING if chosen.families == "tuning" else problems.HELD_OUT
    table = summarize(harness.run(measure, {name: name for name in families}, chosen))
    harness.show("Our error relative to each peer's; coverage; our width in root mean squared errors", table)
