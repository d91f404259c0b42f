"""Rank units by predicted effect, and judge the ranking on rows that it has not seen.

Each fifth of the rows is ranked by a fit to the fifths before it. Ranking every fold by all the others would use
each pair of rows twice, and tests would reject too often.
"""

import numpy as np
import pandas as pd

from orthostat.core.rows import Array, Rows, subsample
from orthostat.data.sample import Sample
from orthostat.errors import OrthostatError, require_count
from orthostat.fitting.loss import Scores
from orthostat.fitting.pipeline import Estimation
from orthostat.inference.averages import contrasts, project
from orthostat.inference.estimates import Estimates, labelled, sandwich
from orthostat.inference.overlap import leading_population
from orthostat.parallel import LIGHT_ROWS, each
from orthostat.targets import Auto

FOLDS = 5
TRAINING_ROWS = 100_000


def require_modifiers(fit: Estimation, method: str) -> None:
    fit.require_memory(method)
    if not fit.dataset.encoder.modifier_count:
        raise OrthostatError(
            f"`{method}` needs effect modifiers, as in `Y ~ T | X1 + X2`. For the average use `ate()`."
        )
    if min([len(fit.rows.held) / 4, *fit.rows.held.cluster_counts[:1]]) < 2 * FOLDS:
        raise OrthostatError(
            f"`{method}` needs at least {8 * FOLDS} rows and {2 * FOLDS} clusters. Try `gate` or `blp`."
        )


def ranked(fit: Estimation) -> Sample:
    """All but the first fifth of the rows, with their `forecast` and `rank` (0 to 1, within their fifth)."""

    def compute() -> Sample:
        sample, problem, population = fit.scored.held, fit.problems.held, leading_population(fit)
        scores = fit.loss.averages.scores(sample, population)
        labels = problem.inner_folds(FOLDS, fit.seed)
        target = fit.target.lenient() if fit.target.varies else Auto()
        forecast, rank = np.zeros((2, *scores.numerator.shape))
        member = np.abs(scores.denominator) if population in ("treated", "untreated") else np.ones_like(rank)

        def predict(fold: int) -> Array:
            return target.fit(Rows(subsample(problem[labels < fold], TRAINING_ROWS)), fit.seed)(
                problem.x[labels == fold]
            )

        for fold, predicted in zip(range(1, FOLDS), each(predict, range(1, FOLDS), light=len(sample) < LIGHT_ROWS)):
            rows = np.flatnonzero(labels == fold)
            for j, column in enumerate(predicted.T):
                order = rows[np.lexsort((np.random.default_rng(fit.seed).random(len(rows)), column))]
                mass = (sample.weight * (member[:, j] + 1e-9))[order]
                rank[order, j] = (np.cumsum(mass) - mass / 2) / mass.sum()
                forecast[rows, j] = column - np.average(column, weights=(sample.weight * (member[:, j] + 1e-9))[rows])
        return sample.adding(forecast=forecast, rank=rank, member=member, denominator=scores.denominator)[labels > 0]

    return fit.once("ranked", compute)


def on_ranks(fit: Estimation, contrast: int, values: Array, index: pd.Index) -> Estimates:
    """Project one contrast's held-out scores on functions of the rank or forecast, given a row each."""

    def score(sample: Sample) -> Scores:
        scores, own = fit.loss.averages.scores(sample, leading_population(fit)), [contrast]
        return Scores(
            scores.numerator[:, own], scores.denominator[:, own], scores.riesz[:, own], exposure=scores.exposure
        )

    return project(Rows(ranked(fit).adding(basis=values.T)), score, lambda sample: sample.values["basis"].T, index)


def _stacked(fit: Estimation, tables: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(tables).set_axis(labelled(contrasts(fit), tables[0].index))


def _groups(fit: Estimation, count: int, method: str) -> list[Array]:
    require_modifiers(fit, method)
    fit.dataset.encoder.clusters.require_uncrossed(method)
    require_count("groups", count, 2)
    if count > len(ranked(fit)) / 8:
        raise OrthostatError(f"groups={count} is too many for {len(ranked(fit)):,} held-out rows.")
    return [np.equal.outer(np.arange(count), (rank * count).astype(int)) * 1.0 for rank in ranked(fit).values["rank"].T]


def sorted_effects(fit: Estimation, count: int, level: float, difference: bool) -> pd.DataFrame:
    tables = []
    for j, groups in enumerate(_groups(fit, count, "sorted_effects")):
        estimates = on_ranks(fit, j, groups, pd.RangeIndex(1, count + 1, name="group"))
        if difference:
            estimates = estimates.combine(
                np.eye(count)[[-1]] - np.eye(count)[[0]], pd.Index([f"{count} minus 1"], name="group")
            )
        tables.append(estimates.tidy(level))
    return _stacked(fit, tables)


def who_benefits(fit: Estimation, count: int, level: float) -> pd.DataFrame:
    groupings, sample, tables = _groups(fit, count, "who_benefits"), ranked(fit), []
    for j, groups in enumerate(groupings):
        shares = groups[[0, -1]] * sample.weight * sample.values["member"][:, j]
        shares /= shares.sum(1, keepdims=True)
        means = shares @ sample.x.values.T

        def terms(part: Sample, means: Array = means) -> tuple[Array, Array]:
            least, most = part.values["shares"].T[:, :, None]
            return most * (part.x.values.T - means[1]) - least * (part.x.values.T - means[0]), (least + most) ** 2

        spread = sandwich(Rows(sample.adding(shares=shares.T)), terms, sample.x.width, 2)
        table = Estimates(pd.Index(sample.x.names, name="term"), means[1] - means[0], *spread).tidy(level)
        tables.append(table.assign(least=means[0], most=means[1]))
    return _stacked(fit, tables)


def ranking_curve(fit: Estimation, kind: str, level: float) -> pd.DataFrame:
    """TOC: the effect in the top share less the average. Qini: that times the share."""
    steps = 20 if len(fit.rows.held) >= 400 else 4
    tables, shares = [], np.arange(1, steps + 1) / steps
    for j, groups in enumerate(_groups(fit, steps, "ranking_curve")):
        mass = np.abs(groups @ (ranked(fit).weight * ranked(fit).values["denominator"][:, j]))
        top = np.tril(np.ones((steps, steps)))[:, ::-1] * mass
        toc = top / np.maximum(top.sum(1, keepdims=True), 1e-300) - mass / mass.sum()
        toc[-1] = 0
        matrix = toc * shares[:, None] if kind == "qini" else toc
        tables.append(
            on_ranks(fit, j, groups, pd.RangeIndex(steps)).combine(matrix, pd.Index(shares, name="share")).tidy(level)
        )
    return _stacked(fit, tables)
