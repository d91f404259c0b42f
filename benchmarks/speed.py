"""Time the default beside its peers, and every feature as the rows grow. Run it on an idle machine."""

import argparse
import multiprocessing
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import harness
import numpy as np
import pandas as pd
import psutil

import orthostat

COLUMNS = [f"X{j}" for j in range(1, 21)]
FORMULA = "Y ~ T | " + " + ".join(COLUMNS)


def seconds(job):
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        job()
    return time.perf_counter() - start


def ours(data, **keywords):
    orthostat.cate(FORMULA, data, **keywords).predict(data)


def causal_forest(data):
    from econml.dml import CausalForestDML

    x = data[COLUMNS].to_numpy()
    CausalForestDML(discrete_treatment=True).fit(data.Y, data["T"], X=x).effect(x)


def boosters():
    from lightgbm import LGBMClassifier, LGBMRegressor

    return LGBMRegressor(verbose=-1), LGBMClassifier(verbose=-1)


def double_ml(data, learners=boosters):
    from doubleml import DoubleMLData, DoubleMLPLR

    model = DoubleMLPLR(DoubleMLData(data, "Y", "T", COLUMNS), *learners()).fit()
    basis = data[COLUMNS].assign(intercept=1.0)
    return basis.to_numpy() @ model.cate(basis).coef


def trees():
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    return HistGradientBoostingRegressor(random_state=0), HistGradientBoostingClassifier(random_state=0)


def forests():
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    return RandomForestRegressor(30, min_samples_leaf=10), RandomForestClassifier(30, min_samples_leaf=10)


def ours_with(data, learners):
    ours(data, learner=dict(zip(("outcome", "treatment"), learners())), loss="r", target="linear", folds=5)


def linear_dml(data, learners):
    from econml.dml import LinearDML

    x, (outcome, treatment) = data[COLUMNS].to_numpy(), learners()
    LinearDML(model_y=outcome, model_t=treatment, discrete_treatment=True, cv=5).fit(data.Y, data["T"], X=x).effect(x)


def _measured(method, n):
    """Seconds after a warm-up, and the process's peak memory in MB, the data included."""
    import resource

    data = orthostat.simulate("F", n, 20, 1, seed=5)
    seconds(lambda: method(data[:200]))
    return seconds(lambda: method(data)), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def alone(method, n):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_measured, method, n).result()


def against_peers():
    pairs = [
        (ours, causal_forest, 1000),
        (ours, causal_forest, 10_000),
        (ours, double_ml, 100_000),
        (ours, double_ml, 1_000_000),
    ]
    rows = {(peer.__name__, n): (*alone(own, n), *alone(peer, n)) for own, peer, n in pairs}
    for learners, n in [(boosters, 20_000), (trees, 20_000), (forests, 3000)]:
        own = alone(partial(ours_with, learners=learners), n)
        for peer in (double_ml, linear_dml):
            rows[f"{peer.__name__}, the same {learners.__name__}", n] = (
                *own,
                *alone(partial(peer, learners=learners), n),
            )
    table = pd.DataFrame(rows, ["our seconds", "our MB", "their seconds", "their MB"]).T
    harness.show("Fit and predict", table.assign(speedup=table["their seconds"] / table["our seconds"]))


def power(p):
    import cvxpy

    data, coef, fits = orthostat.simulate("F", 100_000, 20, 1, seed=5), cvxpy.Variable(21), []
    design = np.column_stack([np.ones(len(data)), data[COLUMNS]])
    own = seconds(lambda: fits.append(orthostat.regress("Y ~ " + " + ".join(COLUMNS), data, p=p)))
    theirs = seconds(cvxpy.Problem(cvxpy.Minimize(cvxpy.pnorm(design @ coef - data.Y.to_numpy(), p))).solve)
    objectives = [np.mean(np.abs(data.Y - fitted) ** p) for fitted in (fits[0].predict(), design @ coef.value)]
    return {
        "our seconds": own,
        "CVXPY's": theirs,
        "speedup": theirs / own,
        "our objective / theirs - 1": np.divide(*objectives) - 1,
    }


def against_cvxpy():
    harness.show("p-norm regression", pd.DataFrame({p: power(p) for p in (1.05, 1.5, 4)}).T)


def features(data, formula, folder):
    """Each job by name. Methods are timed on one default fit."""
    rng, fits = np.random.default_rng(0), []
    terms, modifiers = formula.partition("| ")[2], "X1 + X2 + X3 + X4"
    data = data.assign(
        Z=np.where(rng.random(len(data)) < 0.8, data["T"], 1 - data["T"]), unit=np.arange(len(data)) // 2
    )
    panel = data.assign(
        period=np.arange(len(data)) % 2, T=data["T"].groupby(data.unit).transform("first") * (data.index % 2)
    )
    loss = orthostat.Loss(lambda t, z, g: (z["y"] - g["m"] - t * (z["t"] - g["e"])) ** 2, {"m": "y", "e": "t"})
    methods = [
        "predict",
        "predict_interval",
        "ate",
        "blp",
        "heterogeneity",
        "sorted_effects",
        "sensitivity",
        "summary",
        "diagnostics",
    ]
    data.to_parquet(file := Path(folder, "data.parquet"))
    return {
        "cate": lambda: fits.append(orthostat.cate(formula, data)),
        **{method: lambda method=method: getattr(fits[0], method)() for method in methods},
        "gate": lambda: fits[0].gate("X1"),
        "report": lambda: fits[0].report(Path(folder, "report.html")),
        **{
            f"target {name}": lambda name=name: orthostat.cate(
                formula, data, target=name, propensity="propensity", learner="linear"
            )
            for name in ("linear", "lasso", "sparse", "sieve", "kernel", "boost", "neural")
        },
        "instrument": lambda: orthostat.cate(formula, data, instrument="Z"),
        "absorb": lambda: orthostat.cate(formula, data, absorb="unit"),
        "did": lambda: orthostat.did(formula, panel, unit="unit", time="period"),
        "policy": lambda: orthostat.policy(f"Y ~ T | {modifiers} | {terms.replace('|', '+')}", data, cost=0.7).value(),
        "regress, p = 1.5": lambda: orthostat.regress(f"Y ~ {terms}", data, p=1.5).tidy(),
        "entry_game": lambda: orthostat.entry_game(f"I(Y > 1) ~ T | X1 | {terms.replace('|', '+')}", data).tidy(),
        "learn": lambda: orthostat.learn(loss, formula, data),
        "command line": lambda: subprocess.run(
            [sys.executable, "-m", "orthostat", "cate", formula, file], capture_output=True, check=True
        ),
    }


def every_feature(sizes):
    shapes = {f"{n:,}": (n, 20, FORMULA) for n in (1000, 100_000, 1_000_000)}
    shapes |= {
        "wide": (10_000, 500, "Y ~ T | " + " + ".join(f"X{j}" for j in range(1, 501))),
        "levels": (200_000, 20, FORMULA + " | C(firm)"),
    }
    table = {}
    seconds(lambda: orthostat.cate("Y ~ T | X1", orthostat.simulate(), target="lasso").plot())
    for name, (n, d, formula) in shapes.items():
        if not sizes or name in sizes:
            data = orthostat.simulate("F", n, d, 1, seed=5).assign(firm=np.arange(n) // 2 % 5000)
            with tempfile.TemporaryDirectory() as folder:
                table[name] = {feature: seconds(job) for feature, job in features(data, formula, folder).items()}
    harness.show("Seconds", pd.DataFrame(table))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="*", default=["peers", "cvxpy", "features"])
    parser.add_argument("--sizes", nargs="*", help='from "1,000", "100,000", "1,000,000", "wide" and "levels"')
    chosen = parser.parse_args()
    print(f"{psutil.cpu_count()} cores")
    for part in chosen.parts:
        {"peers": against_peers, "cvxpy": against_cvxpy, "features": lambda: every_feature(chosen.sizes)}[part]()
