"""Rank units by predicted effect, and judge the ranking on rows that it has not seen.

Each fifth of the rows is ranked by a fit to the fifths before it. Ranking every fold by all the others would use
each pair of rows twice, and tests would reject too often.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from orthostat.core.rows import TINY, Array, Record, Rows
from orthostat.data.sample import Quantity, Sample
from orthostat.errors import OrthostatError, require_count
from orthostat.fitting.pipeline import Estimation
from orthostat.inference.averages import projected_over
from orthostat.inference.estimates import Estimates
from orthostat.inference.overlap import leading_population
from orthostat.inference.sandwich import Influence
from orthostat.inference.tidy import labelled
from orthostat.inference.ties import Span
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
        low: Its rank from 0 to 1 within each fifth, or the lowest of those that it shares with rows that it ties with.
        high: The highest of those.
        member: How far the row belongs to the population.
        denominator: Its score's denominator.
    """

    sample: Sample
    forecast: Array
    low: Array
    high: Array
    member: Array
    denominator: Array

    @property
    def rank(self) -> Array:
        return Span(self.low, self.high).middle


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


def _spans(forecast: Array, mass: Array) -> Span:
    """A tie among too few rows to have an effect of its own stands at its middle rank, as a lone row does."""
    span = Span.of(forecast, mass)
    _, tie, sizes = np.unique(forecast, return_inverse=True, return_counts=True)
    few = sizes[tie] < min(FEWEST_IN_GROUP, len(forecast))
    return Span(np.where(few, span.middle, span.low), np.where(few, span.middle, span.high))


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
    low = np.zeros(denominator.shape)
    high = np.zeros(denominator.shape)
    folds = range(1, FOLDS)
    for predicted, fold in zip(each(predict, folds, light=len(sample) < LIGHT_ROWS), folds):
        rows = np.flatnonzero(labels == fold)
        for j, column in enumerate(predicted.T):
            low[rows, j], high[rows, j] = _spans(column, mass[rows, j])
            forecast[rows, j] = column - np.average(column, weights=mass[rows, j])
    return Ranking(sample, forecast, low, high, member, denominator)[labels > 0]


def ranked(fit: Estimation) -> Ranking:
    return fit.once("ranked", lambda: _rank(fit))


def on_ranks(fit: Estimation, contrast: int, values: Array, index: pd.Index) -> Estimates:
    """Project one contrast's held-out scores on functions of the rank or forecast: `values` is functions by n."""
    population = leading_population(fit)
    basis = Quantity("functions of the rank")
    rows = Rows(ranked(fit).sample.carrying(basis, values.T))
    every = projected_over(rows, fit, population, lambda sample: basis(sample).T, labelled(fit.contrasts, index))
    return every.take(contrast * len(index) + np.arange(len(index)), index)


def _by_contrast(fit: Estimation, tables: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(tables).set_axis(labelled(fit.contrasts, tables[0].index))


def _groups(fit: Estimation, count: int, method: str) -> list[Array]:
    """For each contrast, each row's share in each group of rank, lowest first: `count` by n."""
    require_modifiers(fit, method)
    fit.dataset.encoder.clusters.require_uncrossed(method)
    require_count("groups", count, 2)
    ranking = ranked(fit)
    if count > len(ranking) / FEWEST_IN_GROUP:
        raise OrthostatError(f"groups={count} is too many for {len(ranking):,} held-out rows.")
    edges = np.arange(count + 1) / count
    return [np.diff(Span(low, high).below(edges)).T for low, high in zip(ranking.low.T, ranking.high.T)]


def _group_effects(fit: Estimation, contrast: int, groups: Array) -> tuple[Estimates, Array]:
    """The effects in cells whose rows have the same shares in the `groups`; and each cell's mass in each group.

    A group's effect is the mean of the cells' by that mass, which is groups by cells. Without ties, a cell is a group.
    """
    ranking = ranked(fit)
    shares, cell = np.unique(groups, axis=1, return_inverse=True)
    cells = np.equal.outer(np.arange(shares.shape[1]), cell.ravel()) * 1.0
    mass = cells @ (ranking.sample.weight * ranking.denominator[:, contrast])
    effects = on_ranks(fit, contrast, cells, pd.RangeIndex(len(cells)))
    # The few rows between two large ties may have no estimate, which should not cost their group its own.
    stray = np.isnan(effects.estimate) & (cells.sum(1) < FEWEST_IN_GROUP)
    return effects, shares * np.abs(mass) * ~stray


def _means(mass: Array) -> Array:
    """Each row of weights, scaled to sum to one."""
    return mass / np.maximum(mass.sum(1, keepdims=True), TINY)


def _gaps(means: Array, other: Array) -> Array:
    """Their difference, in which rounding does not pass for an estimate."""
    return np.where(np.isclose(means, other, rtol=1e-9, atol=0), 0, means - other)


def sorted_effects(fit: Estimation, count: int, level: float, difference: bool) -> pd.DataFrame:
    tables = []
    for j, groups in enumerate(_groups(fit, count, "sorted_effects")):
        cells, mass = _group_effects(fit, j, groups)
        means = _means(mass)
        if difference:
            estimates = cells.combine(_gaps(means[[-1]], means[0]), pd.Index([f"{count} minus 1"], name="group"))
        else:
            estimates = cells.combine(means, pd.RangeIndex(1, count + 1, name="group"))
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
    table = Estimates.of(pd.Index(sample.x.names, name="term"), _gaps(most, least), influence).tidy(level)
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
        cells, mass = _group_effects(fit, j, groups)
        top = _means(np.cumsum(mass[::-1], axis=0))
        toc = _gaps(top, top[-1])
        matrix = toc * shares[:, None] if kind == "qini" else toc
        tables.append(cells.combine(matrix, pd.Index(shares, name="share")).tidy(level))
    return _by_contrast(fit, tables)
