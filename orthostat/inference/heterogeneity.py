"""Tests of whether the effect varies with the modifiers."""

import numpy as np
import pandas as pd
from scipy import special

from orthostat.core.rows import Array, Rows
from orthostat.data.sample import Sample
from orthostat.fitting.pipeline import Estimation
from orthostat.inference.averages import contrasts
from orthostat.inference.estimates import sandwich
from orthostat.inference.overlap import leading_population
from orthostat.inference.ranking import on_ranks, ranked, require_modifiers

MOST_DIRECTIONS = 100
Row = tuple[float, float, float]


class ScoreTest:
    """Under a constant effect the scores' residuals are unrelated to any function of the modifiers."""

    def __init__(self, fit: Estimation, contrast: int) -> None:
        self.sample = sample = fit.scored.held
        scores, precision = fit.loss.averages.scores(sample, leading_population(fit)), fit.loss.precision(sample)
        weight = sample.weight * precision[:, min(contrast, precision.shape[1] - 1)]
        self.mass = weight * scores.denominator[:, contrast]
        self.residual = weight * scores.numerator[:, contrast]
        self.residual -= self.mass * self.residual.sum() / self.mass.sum()
        self.units = min([len(sample), *sample.cluster_counts[:2]])

    def __call__(self, directions: Array) -> Row:
        """The statistic, its degrees of freedom, and its p-value, from Hotelling's distribution."""
        terms = (directions.T - directions @ self.mass / self.mass.sum()) * self.residual[:, None]
        rows = Rows(self.sample.adding(terms=terms))
        covariance = sandwich(rows, lambda part: (part.values["terms"], None), len(directions), 1)[0]
        values, vectors = np.linalg.eigh(covariance)
        kept = values > 1e-9 * values.max()
        rank, statistic = int(kept.sum()), float(((terms.sum(0) @ vectors[:, kept]) ** 2 / values[kept]).sum())
        if not 0 < rank < self.units - 1:
            return np.nan, rank, np.nan
        return (
            statistic,
            rank,
            float(special.betaincc(rank / 2, (self.units - rank) / 2, min(statistic / (self.units - 1), 1))),
        )


def _directions(sample: Sample, j: int) -> Array:
    """A trend in the modifier's rank, and a bend where it has enough values."""
    column = sample.x.columns[j]
    return np.vstack([column.rank, column.smooth[0][:2]]).take(sample.x.code(j), 1)


def simes(p_values: list[float]) -> float:
    ordered = np.sort([p for p in p_values if np.isfinite(p)])
    return float((ordered * len(ordered) / np.arange(1, len(ordered) + 1)).min()) if len(ordered) else np.nan


def _held_out_tests(fit: Estimation, contrast: int) -> dict[str, Row]:
    """One-sided, so that a ranking worse than random is never significant."""
    sample = ranked(fit)
    rank, forecast = sample.values["rank"][:, contrast], sample.values["forecast"][:, contrast]
    tests = {}
    for name, direction in {"calibration": forecast, "autoc": -np.log1p(-rank) - 1, "qini": rank - 0.5}.items():
        scale = direction.std()
        if scale <= 1e-12 * sample.y.std() and name == "calibration":
            tests[name] = (0.0, np.nan, 1.0)
            continue
        line = on_ranks(fit, contrast, np.vstack([np.ones(len(rank)), direction / scale]), pd.RangeIndex(2))
        unit = 1 / scale if name == "calibration" else scale
        p_value = special.stdtr(line.df[1], -line.estimate[1] / (line.std_error[1] + 1e-300))
        tests[name] = (line.estimate[1] * unit, line.std_error[1] * unit, float(p_value))
    return tests


def _tests(fit: Estimation, contrast: int) -> pd.DataFrame:
    sample, test, terms = fit.scored.held, ScoreTest(fit, contrast), fit.dataset.encoder.terms
    members: dict[str, list[int]] = {}
    for j in range(sample.modifier_count):
        members.setdefault(terms[j], []).append(j)
    each = {term: test(np.vstack([_directions(sample, j) for j in columns])) for term, columns in members.items()}
    smallest = min([p for *_, p in each.values() if np.isfinite(p)], default=np.nan)
    joint: dict[str, Row] = {
        "strongest modifier": (np.nan, np.nan, -np.expm1(len(each) * np.log1p(-min(smallest, 1 - 1e-16))))
    }
    if sample.modifier_count <= min(MOST_DIRECTIONS, test.units / 3):
        joint = {"trends": test(np.array([_directions(sample, j)[0] for j in range(sample.modifier_count)]))} | joint
    held_out = {} if fit.dataset.encoder.clusters.crossed else _held_out_tests(fit, contrast)
    overall = simes([row[2] for row in [*joint.values(), *held_out.values()][: len(joint) + 1]])
    rows = {"overall": (np.nan, np.nan, overall)} | joint | {f"modifier {term}": row for term, row in each.items()}
    table = pd.DataFrame(rows, ["statistic", "df", "p_value"]).T
    table = pd.concat([table, pd.DataFrame(held_out, ["estimate", "std_error", "p_value"]).T])
    order = ["overall", *joint, *held_out, *(f"modifier {term}" for term in each)]
    return table.loc[order, ["estimate", "std_error", "statistic", "df", "p_value"]].rename_axis("test")


def heterogeneity(fit: Estimation) -> pd.DataFrame:
    require_modifiers(fit, "heterogeneity")
    tables = {name: _tests(fit, j) for j, name in enumerate(contrasts(fit))}
    if len(tables) == 1:
        return next(iter(tables.values()))
    overall = pd.DataFrame({"p_value": simes([table["p_value"].iloc[0] for table in tables.values()])}, ["overall"])
    named = [table.rename(lambda test, name=name: f"{name}: {test}") for name, table in tables.items()]
    return pd.concat([overall, *named])[named[0].columns].rename_axis("test")
