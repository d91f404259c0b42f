"""The rate diagnostics against known truth."""

from functools import partial

import designs
import harness
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.ensemble import HistGradientBoostingRegressor

import orthostat
from orthostat.targets import Kernel

PAPER = "Y ~ T | X1 + X2 + X3 + X4 | X5 + X6"


def linear_effect(loss, seed):
    """Setup A's effect is linear, so the excess risk is the (weighted) squared error."""
    study = designs.paper("A", 2000, 6, 1, seed)
    fit = orthostat.cate(PAPER, study.train, target="linear", loss=loss, learner="sieve", n_jobs=1)
    weight = study.test.propensity * (1 - study.test.propensity) if loss == "r" else 1
    return {
        "estimated": fit.rates().estimation_error,
        "true": np.mean(weight * (fit.predict(study.test) - study.test.tau) ** 2),
    }


def power(p, seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(2000, 5))).add_prefix("x").assign(y=rng.normal(size=2000))
    fit = orthostat.regress("y ~ .", data, p=p, n_jobs=1)
    # With Gaussian columns and noise the residual is Gaussian, so the risk has a closed form.
    intercept, *slopes = fit.tidy()["estimate"]
    moment = np.mean(np.abs(np.random.default_rng(0).normal(size=200_000)) ** p) / (p * (p - 1))
    return {
        "estimated": fit.rates().estimation_error,
        "true": moment * ((1 + intercept**2 + np.dot(slopes, slopes)) ** (p / 2) - 1),
    }


def flexible(design, seed):
    study, errors = design(seed), {}
    for target in ("auto", "sieve", "kernel"):
        fit = orthostat.cate(study.formula, study.train, target=target, n_jobs=1)
        errors[f"{target} estimated"] = fit.rates().estimation_error
        errors[f"{target} true"] = np.mean((fit.predict(study.test) - study.test.tau) ** 2)
    return errors


class Wrong(RegressorMixin, BaseEstimator):
    """`truth`, plus a smooth error of `size` times n^-`exponent`."""

    def __init__(self, truth, size, exponent=0.0):
        self.truth, self.size, self.exponent = truth, size, exponent

    def fit(self, x, y):
        self.error_ = self.size * len(y) ** -self.exponent
        return self

    def predict(self, x):
        return self.truth(x) + self.error_ * np.cos(3 * x[:, 0])


def flagged(learner, seed):
    fit = orthostat.cate(
        PAPER,
        orthostat.simulate("E", 2000, 6, 1, seed),
        learner={"outcome": learner},
        target="constant",
        loss="r",
        n_jobs=1,
    )
    status = fit.diagnostics()["status"]
    return {
        "outcome model flagged": status["outcome_model"] in ("warn", "fail"),
        "rate passed": status["nuisance_rate"] == "ok",
    }


def mean_of_e(x):
    effect = np.where((x[:, 0] > 0.1) | (x[:, 1] > 0.1), 1, -1)
    return 5 * np.maximum(0, x[:, 0] + x[:, 1]) + effect * (1 / (1 + np.exp(3 * x[:, 1] + 3 * x[:, 2])) - 0.5)


def by_rows(n, seed):
    """A line, and a function with Fourier coefficients j^-1.5, which is on the edge of the Sobolev class."""
    rng, order = np.random.default_rng(seed), np.arange(1, 200)
    x = rng.random(n)
    rough = 2 * np.cos(np.pi * np.outer(x, order)) @ (rng.choice([-1, 1], len(order)) * order**-1.5)
    errors = {}
    for name, truth, target in [("parametric", x, "linear"), ("Sobolev", rough, Kernel("sobolev"))]:
        data = pd.DataFrame({"x": x, "t": np.arange(n) % 2})
        fit = orthostat.cate(
            "y ~ t | x",
            data.assign(y=(data.t - 0.5) * truth + 0.5 * rng.normal(size=n)),
            target=target,
            propensity=0.5,
            n_jobs=1,
        )
        errors[name] = np.mean((fit.predict() - truth) ** 2)
    return errors


def by_nuisance_error(size, seed):
    """Little noise and many rows, so that the nuisances' error is all that is left."""
    rng, n = np.random.default_rng(seed), 400_000
    data = pd.DataFrame({"x": rng.uniform(-0.5, 0.5, n), "t": np.arange(n) % 2})
    data["y"] = data.t + 0.01 * rng.normal(size=n)

    class ArmMean(Wrong):
        """Exact in the control arm, and off by `size` in the other."""

        def fit(self, x, y):
            self.mean_, self.error_ = y.mean(), self.size * np.round(y.mean())
            return self

        def predict(self, x):
            return self.mean_ + self.error_ * np.cos(3 * x[:, 0])

    learner = {"outcome": ArmMean(None, size), "treatment": Wrong(lambda x: np.full(len(x), 0.5), size / 2)}
    fits = {
        loss: orthostat.cate("y ~ t | x", data, target="constant", loss=loss, learner=learner, n_jobs=1)
        for loss in ("dr", "plugin")
    }
    return {loss: (fit.predict().iloc[0] - 1) ** 2 for loss, fit in fits.items()}


def slopes(table):
    return pd.Series(np.polyfit(np.log(table.index.astype(float)), np.log(table), 1)[0], table.columns)


if __name__ == "__main__":
    chosen = harness.options(__doc__, draws=200)

    def means(function, cases, share=1):
        return harness.by_case(harness.run(function, cases, chosen, max(chosen.draws // share, 1)))

    linear = {f"{loss} loss": partial(linear_effect, loss) for loss in ("r", "dr")} | {
        f"p = {p}": partial(power, p) for p in (1.75, 2, 3, 4)
    }
    table = means(lambda case, seed: case(seed), linear)
    harness.show("Linear classes: excess risk", table.assign(ratio=table["estimated"] / table["true"]))
    table = means(flexible, designs.DESIGNS, share=50)
    ratios = pd.DataFrame(
        {name: table[f"{name} estimated"] / table[f"{name} true"] for name in ("auto", "sieve", "kernel")}
    )
    within = ratios.apply(lambda ratio: ratio.between(0.5, 2).mean())
    harness.show(
        "Flexible classes: estimated over true error",
        pd.DataFrame({"median": ratios.median(), "within a factor of 2": within}),
    )
    boosted = HistGradientBoostingRegressor(max_depth=3)
    learners = {
        "linear": "linear",
        "default": "auto",
        "scikit-learn boosting": boosted,
        "n^-0.15": Wrong(mean_of_e, 1.5, 0.15),
    }
    harness.show("Setup E, by outcome learner", means(flagged, learners, share=5))
    harness.show(
        "Slope of the excess risk in n",
        slopes(means(by_rows, {str(n): n for n in (500, 2000, 8000, 32_000)}, share=10)),
    )
    harness.show(
        "Slope in the nuisance error",
        slopes(means(by_nuisance_error, {str(s): s for s in (0.04, 0.08, 0.16)}, share=200)),
    )
