"""Is the average effect right where confounding is hard to see, and do the checks say so when it is not?

`--only random` runs random problems from the held-out families. `--only known` runs seven known confounders, beside
DoubleML on a quarter of the draws.
"""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from harness import by_case, options, run, show

import orthostat
from tests.helpers import sampling_error
from tests.simulators import confounding, problems

# No setting was tuned on seeds from here on.
FIRST_SEED = 3000
# The nuisances are adequate if the bias that they leave is under this many standard errors.
ADEQUATE = 0.5
# Not overlap, since a warning of it says nothing about the models.
MODEL_CHECKS = ["balance", "stability", "least_squares", "outcome_model", "treatment_model", "nuisance_rate"]
KNOWN = {
    "known: seasons": partial(confounding.confounded, confounding.season, 5000),
    "known: three-way sign": partial(confounding.confounded, confounding.parity, 5000),
    "known: hot spots": partial(confounding.confounded, confounding.hot_spots, 5000),
    "known: oblique wave": partial(confounding.confounded, confounding.oblique, 5000),
    "known: weekends": partial(confounding.confounded, confounding.weekends, 5000),
    "known: 100 weak": partial(confounding.confounded, confounding.weak, 1000),
    "known: 300 levels": partial(confounding.many_levels, 300, 15),
}
RANDOM = {f"random: {family}": family for family in problems.HELD_OUT_CONFOUNDERS}


def remaining_bias(fit, truth):
    """The doubly robust average's mean error, given the fitted nuisances."""
    untreated, treated = fit.nuisances.filter(like="outcome").to_numpy().T
    without, with_ = fit.propensities.to_numpy().T
    of_treated = (truth.propensity / with_ - 1) * (truth.untreated + truth.tau - treated)
    of_untreated = ((1 - truth.propensity) / without - 1) * (truth.untreated - untreated)
    return np.mean(of_treated - of_untreated)


def random_problem(family, seed):
    problem = problems.confounded(family, FIRST_SEED + seed)
    # With no modifiers, `limited_by` compares the remainder with the average's own error.
    fit = orthostat.cate(f"Y ~ T | 1 | {' + '.join(problem.modifiers + problem.controls)}", problem.train)
    try:
        row = fit.ate().iloc[0]
    except orthostat.OrthostatError:
        return {"rows": fit.nobs, "refused": True}
    checks = fit.diagnostics()
    flagged = checks["status"].isin(["warn", "fail"])
    limited = "nuisance models." in checks.loc["limited_by", "message"].split("Sampling")[0]
    warned = flagged.reindex(MODEL_CHECKS, fill_value=False).any() or limited
    errors = abs(row["estimate"] - problem.average) / row["std_error"]
    sampling = sampling_error(fit, problem.train)
    adequate = abs(remaining_bias(fit, problem.train)) < ADEQUATE * sampling
    return {
        "rows": fit.nobs,
        "refused": False,
        "covers": row["conf_low"] <= problem.average <= row["conf_high"],
        "covers without the allowance": abs(row["estimate"] - problem.average) < 1.96 * sampling,
        "widened by": row["std_error"] / sampling,
        "far off": errors > 3,
        "far off, no warning": errors > 3 and not warned,
        "adequate": adequate,
        "false alarm": warned if adequate else np.nan,
    }


def peer_learners():
    from sklearn import ensemble, linear_model

    return {
        "linear": (linear_model.LinearRegression(), linear_model.LogisticRegression(max_iter=1000)),
        "forest": (
            ensemble.RandomForestRegressor(50, min_samples_leaf=5, max_features=0.5),
            ensemble.RandomForestClassifier(50, min_samples_leaf=5, max_features=0.5),
        ),
        "boosting": (ensemble.HistGradientBoostingRegressor(), ensemble.HistGradientBoostingClassifier()),
    }


def peer(make, seed):
    from doubleml import DoubleMLData, DoubleMLIRM

    _, data = make(seed=FIRST_SEED + seed)
    data = pd.get_dummies(data, columns=data.columns.intersection(["g"]), dtype=float, drop_first=True)
    np.random.seed(seed)  # noqa: NPY002  DoubleML draws its folds from the global state.
    with warnings.catch_warnings(action="ignore"):
        fits = {name: DoubleMLIRM(DoubleMLData(data, "Y", "T"), *pair).fit() for name, pair in peer_learners().items()}
    return {name: fit.coef[0] - confounding.EFFECT for name, fit in fits.items()}


def known_confounder(make, seed):
    row = orthostat.cate(*make(seed=FIRST_SEED + seed)).ate().iloc[0]
    covers = row["conf_low"] <= confounding.EFFECT <= row["conf_high"]
    return {"bias": row["estimate"] - confounding.EFFECT, "std_error": row["std_error"], "covers": covers}


if __name__ == "__main__":
    chosen = options(__doc__, draws=8)
    if any(name.startswith(tuple(chosen.only)) for name in KNOWN):
        ours = by_case(run(known_confounder, KNOWN, chosen))
        show("Known confounders, with DoubleML's bias", ours.join(by_case(run(peer, KNOWN, chosen, chosen.draws // 4))))
    if any(name.startswith(tuple(chosen.only)) for name in RANDOM):
        draws = run(random_problem, RANDOM, chosen)
        sizes = pd.cut(draws.pop("rows"), [0, 2000, 10_000, np.inf])
        show("By family", by_case(draws))
        show("By rows", draws.groupby(sizes, observed=True).mean().assign(draws=sizes.value_counts()))
        show("All", draws.agg(["mean", "median", "count"]))
