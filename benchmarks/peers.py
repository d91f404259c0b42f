"""The peers at their defaults. Results are cached by the data's content, since they take minutes."""

import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Memory

HERE = Path(__file__).parent
cached = Memory(HERE / ".cache", verbose=0).cache


@cached
def _grf(observed, everything, test):
    with tempfile.TemporaryDirectory() as folder:
        for name, values in {"observed": observed, "everything": everything, "test": test}.items():
            np.savetxt(Path(folder, f"{name}.csv"), values, delimiter=",")
        subprocess.run(["Rscript", HERE / "causal_forest.R", folder], check=True)
        effects, scores = (pd.read_csv(Path(folder, f"{name}.csv")).to_numpy() for name in ("effects", "scores"))
    return {"effect": effects[:, 0], "std_error": np.sqrt(effects[:, 1]), "scores": scores[:, 0]}


@cached
def _bcf(observed, everything, test):
    from stochtree import BCFModel

    model = BCFModel()
    width = test.shape[1]
    with warnings.catch_warnings(action="ignore"):
        model.sample(
            X_train=everything,
            Z_train=observed[:, 1],
            y_train=observed[:, 0],
            num_gfr=10,
            num_burnin=50,
            num_mcmc=200,
            general_params={"random_seed": 1},
            treatment_effect_forest_params={"keep_vars": list(range(width))},
        )
        # The effect's forest never splits on the controls, so any values will do for them.
        padded = np.pad(test, [(0, 0), (0, everything.shape[1] - width)])
        draws = model.predict(padded, np.ones(len(test)), terms="cate")
    low, high = np.quantile(draws, [0.025, 0.975], axis=1)
    return {"effect": draws.mean(1), "conf_low": low, "conf_high": high}


@cached
def _econml(name, observed, modifiers, controls, test):
    from econml import dml

    with warnings.catch_warnings(action="ignore"):
        model = getattr(dml, name)(discrete_treatment=True, random_state=0)
        model.fit(*observed.T, X=modifiers, W=controls if controls.size else None)
        return model.effect(test)


def _numeric(table):
    """Factors as dummies, and each date as its day, its weekday and its day of the year."""
    for name, date in table.select_dtypes("datetime").items():
        days = (date - date.min()).dt.days
        table = table.assign(
            **{name: days, f"{name} weekday": date.dt.day_of_week, f"{name} season": date.dt.day_of_year}
        )
    return pd.get_dummies(table, dtype=float)


def arrays(study):
    """Outcome and treatment, modifiers and controls for training, and modifiers for testing."""
    modifiers = _numeric(pd.concat([study.train, study.test])[study.modifiers])
    n = len(study.train)
    tables = (study.train[["Y", "T"]], modifiers[:n], study.train[study.controls], modifiers[n:])
    return [np.array(table, dtype=float, order="C") for table in tables]


def grf(study):
    observed, modifiers, controls, test = arrays(study)
    return _grf(observed, np.hstack([modifiers, controls]), test)


def bcf(study):
    """stochtree's Bayesian causal forest: 10 warm starts, 50 draws of burn-in and 200 kept."""
    observed, modifiers, controls, test = arrays(study)
    return _bcf(observed, np.hstack([modifiers, controls]), test)


def econml(name, study):
    """`name` is "CausalForestDML" or "LinearDML"."""
    return _econml(name, *arrays(study))
