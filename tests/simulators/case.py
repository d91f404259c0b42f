"""What a design gives the contract suite, and the lopsided units that its simulator starts from."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf

SCHOOLS = 100


def average(fit):
    return fit.ate().iloc[0]


@dataclass(frozen=True, eq=False, kw_only=True)
class Case:
    """One way of calling a design, with data on which its answer is known.

    Attributes:
        entry: Takes the formula, the data and the shared keywords.
        simulate: Draws a frame from a random generator. It has the columns of `units`, and the outcome `y`. Linear
            nuisance models give a consistent answer.
        formula: It uses `w`, without which the answer is far off.
        options: The design's own keywords.
        answer: Takes a fit to one row of a tidy table.
        truth: What that row estimates.
        dimension: The power of each column's unit in the answer's unit.
        bare_formula: The formula with no covariates.
        textbook: Takes the data to the estimate and standard error for `bare_formula`, with weights and clusters.
            None if the design is not identified without covariates.
        widening: By how much its own correction for few clusters may add to the textbook's standard error.
        shrinks: Whether it shrinks its adjustment where rows are few, so that copies of rows move the answer.
        inner_splits: Whether the answer rests on random splits other than `folds`, even with linear classes.
        empty_plots: The kinds of plot that may have nothing to show for this call.
        faults: The reason for each check that is known to fail, by a part of the check's name.
    """

    entry: Callable
    simulate: Callable[[np.random.Generator], pd.DataFrame]
    formula: str = "y ~ t | x | w"
    options: Mapping = field(default_factory=dict)
    answer: Callable = average
    truth: float
    dimension: Mapping[str, int] = field(default_factory=lambda: {"y": 1})
    bare_formula: str = "y ~ t"
    textbook: Callable[[pd.DataFrame], tuple[float, float]] | None
    widening: float = 0.0
    shrinks: bool = False
    inner_splits: bool = False
    empty_plots: tuple[str, ...] = ()
    faults: Mapping[str, str] = field(default_factory=dict)

    def fit(self, data, formula=None, **keywords):
        """Weighted and clustered, on given folds, with linear classes, unless the keywords say otherwise."""
        shared = {"weights": "weight", "cluster": "school", "folds": "fold", "learner": "linear", "target": "linear"}
        return self.entry(formula or self.formula, data, **shared | self.options | keywords)

    @cached_property
    def data(self):
        """The draw that most checks share."""
        return self.simulate(np.random.default_rng(0))

    @cached_property
    def linear_fit(self):
        return self.fit(self.data)

    @cached_property
    def default_fit(self):
        return self.fit(self.data, **self.default_classes)

    @property
    def default_classes(self):
        parameters = inspect.signature(self.entry).parameters
        return {name: parameters[name].default for name in ("learner", "target")}


def units(rng, n):
    """Units in schools of unequal size, with unequal whole weights.

    x is skewed, w is normal and `shock` is shared within a school. They are independent, with mean 0 and variance 1.
    The factor g has a rare level.
    """
    sizes = np.linspace(1, 4, SCHOOLS)
    school = rng.choice(SCHOOLS, n, p=sizes / sizes.sum())
    columns = {
        "id": np.arange(n),
        "school": school,
        "fold": school % 2,
        "weight": rng.choice([1, 2, 4], n, p=[0.6, 0.3, 0.1]),
        "x": (rng.gamma(4, size=n) - 4) / 2,
        "w": rng.normal(size=n),
        "g": rng.choice(["a", "b", "c"], n, p=[0.55, 0.3, 0.15]),
        "shock": rng.normal(size=SCHOOLS)[school],
    }
    return pd.DataFrame(columns)


def skewed_noise(rng, scale):
    """Mean 0, and the standard deviation `scale` in each row."""
    return scale * (rng.gamma(4, size=len(scale)) - 4) / 2


def least_squares(formula, term, data):
    """One coefficient and its standard error by statsmodels, weighted and clustered by school."""
    fit = smf.wls(formula, data, weights=data.weight).fit(cov_type="cluster", cov_kwds={"groups": data.school})
    return fit.params[term], fit.bse[term]


def slope_on_treatment(data):
    return least_squares("y ~ t", "t", data)
