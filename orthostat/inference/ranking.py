"""Rank units by predicted effect, and judge the ranking on rows that it has not seen.

Each fifth of the rows is ranked by a fit to the fifths before it. Ranking every fold by all the others would use
each pair of rows twice, and tests would reject too often.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from orthostat.core.rows import TINY, Array, Record, Rows
from orthostat.data.sample import Quantity, Sample
from orthostat.errors import OrthostatError, require_count
from orthostat.fitting.pipeline import Estimation
from orthostat.inference.estimates import Estimates
from orthostat.inference.moments import project
from orthostat.inference.overlap import leading_population
from orthostat.inference.sandwich import Influence
from orthostat.inference.tidy import labelled
from orthostat.parallel import LIGHT_ROWS, each
from orthostat.targets import Auto

FOLDS = 5
TRAINING_ROWS = 100_000
FEWEST_IN_GROUP = 8


@dataclass(frozen=True, eq=False)
class Ranking(Record):
    """The held-out rows. Each array is n by contrasts.

    Attributes:
        forecast: The predicted effect, centred within each fifth.
        rank: Its rank from 0 to 1, within each fifth.
        member: How far the row belongs to the population.
        denominator: Its score's denominator.
    """

    sample: Sample
    forecast: Array
    rank: Array
    member: Array
    denominator: Array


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


def weighted_ranks(order: Array, mass: Array) -> Array:
    """The share of the mass that comes before each row in this order, counting half of its own."""
    ranks = np.empty(len(order))
    ranks[order] = (np.cumsum(mass[order]) - mass[order] / 2) / mass.sum()
    return ranks


def _rank(fit: Estimation) -> Ranking:
    sample = fit.scored.held
    problem = fit.problems.held
    population = leading_population(fit)
    denominator = fit.loss.averages.scores(sample, population).denominator
    member = np.ones(denominator.shape) if population.treated and population.untreated else np.abs(denominator)
    # Rows outside the population are ranked too, but move no one's rank.
    mass = sample.weight[:, None] * (member + 1e-9)
    labels = problem.inner_folds(FOLDS, fit.seed)
    target = fit.target.lenient() if fit.target.varies else Auto()

    def predict(fold: int) -> Array:
        # The loss is posed afresh, since a row's response may hold other rows' outcomes.
        earlier = fit.loss.problem(fit.rows.held[labels < fold].some(TRAINING_ROWS))
        return target.fit(Rows(earlier), fit.seed)(problem.x[labels == fold])

    forecast = np.zeros(denominator.shape)
    rank = np.zeros(denominator.shape)
    folds = range(1, FOLDS)
    for predicted, fold in zip(each(predict, folds, light=len(sample) < LIGHT_ROWS), folds):
        rows = np.flatnonzero(labels == fold)
        tiebreak = np.random.default_rng(fit.seed).random(len(rows))
        for j, column in enumerate(predicted.T):
            rank[rows, j] = weighted_ranks(np.lexsort((tiebreak, column)), mass[rows, j])
            forecast[rows, j] = column - np.average(column, weights=mass[rows, j])
    return Ranking(sample, forecast, rank, member, denominator)[labels > 0]


def ranked(fit: Estimation) -> Ranking:
    return fit.once("ranked", lambda: _rank(fit))


def on_ranks(fit: Estimation, contrast: int, values: Array, index: pd.Index) -> Estimates:
    """Project one contrast's held-out scores on functions of the rank or forecast: `values` is functions by n."""
    population = leading_population(fit)
    basis = Quantity("functions of the rank")
    rows = Rows(ranked(fit).sample.carrying(basis, values.T))
    score = partial(fit.loss.averages.scores, population=population)
    every = project(rows, score, lambda sample: basis(sample).T, labelled(fit.contrasts, index))
    return every.take(contrast * len(index) + np.arange(len(index)), index)


def _by_contrast(fit: Estimation, tables: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(tables).set_axis(labelled(fit.contrasts, tables[0].index))


def _groups(fit: Estimation, count: int, method: str) -> list[Array]:
    """For each contrast, indicators of the groups of rank, lowest first: `count` by n."""
    require_modifiers(fit, method)
    fit.dataset.encoder.clusters.require_uncrossed(method)
    require_count("groups", count, 2)
    ranking = ranked(fit)
    if count > len(ranking) / FEWEST_IN_GROUP:
        raise OrthostatError(f"groups={count} is too many for {len(ranking):,} held-out rows.")
    return [np.equal.outer(np.arange(count), (rank * count).astype(int)) * 1.0 for rank in ranking.rank.T]


def sorted_effects(fit: Estimation, count: int, level: float, difference: bool) -> pd.DataFrame:
    tables = []
    for j, groups in enumerate(_groups(fit, count, "sorted_effects")):
        estimates = on_ranks(fit, j, groups, pd.RangeIndex(1, count + 1, name="group"))
        if difference:
            highest_less_lowest = np.eye(count)[[-1]] - np.eye(count)[[0]]
            estimates = estimates.combine(highest_less_lowest, pd.Index([f"{count} minus 1"], name="group"))
        tables.append(estimates.tidy(level))
    return _by_contrast(fit, tables)


def _compare_extremes(sample: Sample, masses: Array, level: float) -> pd.DataFrame:
    """Covariate means under two sets of weights, 2 by n, and their difference."""
    shares = masses / masses.sum(1, keepdims=True)
    least, most = shares @ sample.x.values.T
    moves = Quantity("shares of the lowest and highest groups")

    def terms(part: Sample) -> tuple[Array, Array]:
        low, high = np.hsplit(moves(part), 2)
        x = part.x.values.T
        return high * (x - most) - low * (x - least), (low + high) ** 2

    influence = Influence(Rows(sample.carrying(moves, shares.T)), terms, sample.x.width, fitted=2)
    table = Estimates.of(pd.Index(sample.x.names, name="term"), most - least, influence).tidy(level)
    return table.assign(least=least, most=most)


def who_benefits(fit: Estimation, count: int, level: float) -> pd.DataFrame:
    groupings = _groups(fit, count, "who_benefits")
    ranking = ranked(fit)
    tables = [
        _compare_extremes(ranking.sample, groups[[0, -1]] * ranking.sample.weight * member, level)
        for groups, member in zip(groupings, ranking.member.T)
    ]
    return _by_contrast(fit, tables)


def ranking_curve(fit: Estimation, kind: str, level: float) -> pd.DataFrame:
    """TOC: the effect in the top share less the average. Qini: that times the share."""
    steps = 20 if len(fit.rows.held) >= 400 else 4
    shares = np.arange(1, steps + 1) / steps
    tables = []
    for j, groups in enumerate(_groups(fit, steps, "ranking_curve")):
        ranking = ranked(fit)
        mass = np.abs(groups @ (ranking.sample.weight * ranking.denominator[:, j]))
        top = np.tril(np.ones((steps, steps)))[:, ::-1] * mass
        toc = top / np.maximum(top.sum(1, keepdims=True), TINY) - mass / mass.sum()
        toc[-1] = 0
        matrix = toc * shares[:, None] if kind == "qini" else toc
        by_group = on_ranks(fit, j, groups, pd.RangeIndex(steps))
        tables.append(by_group.combine(matrix, pd.Index(shares, name="share")).tidy(level))
    return _by_contrast(fit, tables)
