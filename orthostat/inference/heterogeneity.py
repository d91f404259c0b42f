"""Tests of whether the effect varies with the modifiers."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from orthostat.core.rows import Array
from orthostat.data.sample import Sample
from orthostat.fitting.pipeline import Estimation
from orthostat.inference.overlap import leading_population, unsupported_contrasts
from orthostat.inference.ranking import on_ranks, ranked, require_modifiers
from orthostat.inference.sandwich import Influence
from orthostat.inference.tidy import simes

MOST_DIRECTIONS = 100


class Test(NamedTuple):
    estimate: float = np.nan
    std_error: float = np.nan
    statistic: float = np.nan
    df: float = np.nan
    p_value: float = np.nan


class ScoreTest:
    """Under a constant effect the scores' residuals are unrelated to any function of the modifiers."""

    def __init__(self, fit: Estimation, contrast: int) -> None:
        self.sample = sample = fit.scored.held
        self.units = min([len(sample), *sample.cluster_counts[:2]])
        scores = fit.loss.averages.scores(sample, leading_population(fit))
        precision = np.broadcast_to(fit.loss.precision(sample), scores.numerator.shape)
        weight = sample.weight * precision[:, contrast]
        self.loading = weight * scores.riesz[:, contrast] if fit.loss.refits_controls else None
        self.mass = weight * scores.denominator[:, contrast]
        numerator = weight * scores.numerator[:, contrast]
        self.residual = numerator - self.mass * numerator.sum() / self.mass.sum()

    def __call__(self, directions: Array) -> Test:
        """Hotelling's test against these functions of the modifiers, functions by n."""
        centred = directions.T - directions @ self.mass / self.mass.sum()
        terms = centred * self.residual[:, None]
        leverage = None if self.loading is None else (centred * self.loading[:, None]) ** 2
        influence = Influence.given(self.sample, terms, leverage)
        covariance, df = influence.covariance()
        # Within strata the terms are centred, and each cell or pair has then spent a degree of freedom.
        units = df.min() + 1 if influence.stratified else self.units
        variances, axes = np.linalg.eigh(covariance)
        kept = variances > 1e-9 * variances.max()
        rank = int(kept.sum())
        if not 0 < rank < units - 1:
            return Test(df=rank)
        statistic = float(((terms.sum(0) @ axes[:, kept]) ** 2 / variances[kept]).sum())
        if influence.stratified:
            p_value = special.fdtrc(rank, units - rank, statistic / rank * (units - rank) / (units - 1))
        elif leverage is None:
            p_value = special.betaincc(rank / 2, (self.units - rank) / 2, min(statistic / (self.units - 1), 1))
        else:
            # The controls' noise is then in the sum but not in their own terms, so the statistic is Wald's.
            p_value = special.fdtrc(rank, np.median(df), statistic / rank)
        return Test(statistic=statistic, df=rank, p_value=float(p_value))


def _directions(sample: Sample, j: int) -> Array:
    """A trend in the modifier's rank, and a bend where it has enough values."""
    column = sample.x.columns[j]
    return np.vstack([column.rank, column.smooth[0][:2]]).take(sample.x.code(j), 1)


def _rising(fit: Estimation, contrast: int, direction: Array, unit: float) -> Test:
    """The scores' slope on a direction, per standard deviation of it and times `unit`.

    The test is one-sided, so that a ranking worse than random is never significant.
    """
    line = on_ranks(fit, contrast, np.vstack([np.ones(len(direction)), direction / direction.std()]), pd.RangeIndex(2))
    p_value = special.stdtr(line.df[1], -line.statistic[1])
    return Test(line.estimate[1] * unit, line.std_error[1] * unit, p_value=float(p_value))


def _held_out_tests(fit: Estimation, contrast: int) -> dict[str, Test]:
    ranking = ranked(fit)
    forecast = ranking.forecast[:, contrast]
    rank = ranking.rank[:, contrast]
    if forecast.std() <= 1e-12 * ranking.sample.y.std():
        tests = {"calibration": Test(estimate=0.0, p_value=1.0)}
    else:
        tests = {"calibration": _rising(fit, contrast, forecast, 1 / forecast.std())}
    for name, weight in {"autoc": -np.log1p(-rank) - 1, "qini": rank - 0.5}.items():
        # Rows that are all tied have no order to test.
        tests[name] = _rising(fit, contrast, weight, weight.std()) if np.ptp(rank) else Test(estimate=0.0, p_value=1.0)
    return tests


def _strongest(tests: list[Test]) -> Test:
    """Sidak's correction of the smallest p-value."""
    smallest = min([test.p_value for test in tests if np.isfinite(test.p_value)], default=np.nan)
    return Test(p_value=-np.expm1(len(tests) * np.log1p(-min(smallest, 1 - 1e-16))))


def _tests(fit: Estimation, contrast: int) -> pd.DataFrame:
    sample = fit.scored.held
    test = ScoreTest(fit, contrast)
    modifiers = range(sample.modifier_count)
    terms = fit.dataset.encoder.terms[: sample.modifier_count]
    by_term = {
        f"modifier {term}": test(np.vstack([_directions(sample, j) for j in modifiers if terms[j] == term]))
        for term in dict.fromkeys(terms)
    }
    joint = {}
    if sample.modifier_count <= min(MOST_DIRECTIONS, test.units / 3):
        joint["trends"] = test(np.array([_directions(sample, j)[0] for j in modifiers]))
    joint["strongest modifier"] = _strongest(list(by_term.values()))
    held_out = {} if fit.dataset.encoder.clusters.crossed else _held_out_tests(fit, contrast)
    combined = [*joint.values(), held_out.get("calibration", Test())]
    rows = {"overall": Test(p_value=simes(one.p_value for one in combined))} | joint | held_out | by_term
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="test"), dtype=float)


def heterogeneity(fit: Estimation) -> pd.DataFrame:
    require_modifiers(fit, "heterogeneity")
    unsupported = unsupported_contrasts(fit, leading_population(fit))
    tables = {name: _tests(fit, j) for j, name in enumerate(fit.contrasts) if not unsupported[j]}
    if len(fit.contrasts) == 1:
        return next(iter(tables.values()))
    overall = Test(p_value=simes(table["p_value"].iloc[0] for table in tables.values()))
    named = [table.add_prefix(f"{name}: ", axis=0) for name, table in tables.items()]
    return pd.concat([pd.DataFrame([overall], ["overall"]), *named]).rename_axis("test")
