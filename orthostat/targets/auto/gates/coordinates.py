"""What gates act on: variables on a tame scale, the cycles of dates, and the baseline of an amount."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import ndtri

from orthostat.core.features import BINS, Column, Features, Problem, skewness
from orthostat.core.risk import GAMMA, Risk
from orthostat.core.rows import Array, Rows
from orthostat.numerics.basis import Curves, Link, Piece
from orthostat.targets.auto.gates import tuning
from orthostat.targets.auto.gates.terms import SINGLE
from orthostat.targets.auto.relevance import leading
from orthostat.targets.auto.sieve import Sieve
from orthostat.targets.base import Predictor

# Dates count days from the first of January 1970, a Thursday.
FIRST_MONDAY = 4


@dataclass(frozen=True, eq=False)
class Coordinates:
    """What gates act on, each a piece of one function, and the first guess at how much each one is used.

    If there is a `baseline`, the gates give the fit as a proportion of it.
    """

    pieces: list[Piece]
    interest: Array
    baseline: Piece | None = None

    def __call__(self, x: Features) -> Array:
        """A row for each coordinate."""
        return np.vstack([piece(x) for piece in self.pieces])

    def multiplier(self, x: Features) -> Array:
        return self.baseline(x)[0] if self.baseline else np.ones(len(x))


def choose_coordinates(problem: Problem, strength: Array, seed: int) -> Coordinates:
    """The strongest variables, dates' cycles, and the baseline of an amount, to which effects are often tied."""
    variables = sorted(leading(strength, tuning.MOST_VARIABLES))
    pieces: list[Piece] = [Curves("coordinate", 0, (j,), _scale(problem.x.columns[j])) for j in variables]
    interest = 1 + tuning.EXTRA_INTEREST * strength[variables] / (strength[variables] + tuning.INTERESTING)
    cycles = _cycles(problem.x)
    pieces += cycles
    interest = np.append(interest, np.ones(len(cycles)))
    baseline = _baseline(problem, seed)
    if baseline is None:
        return Coordinates(pieces, interest)
    pieces.append(replace(baseline, table=_scale(baseline.column)))
    return Coordinates(pieces, np.append(interest, tuning.BASELINE_INTEREST), baseline)


@dataclass(frozen=True, eq=False)
class Cycle(Piece):
    """A `profile` of how far a date is through a cycle, from 0 to 1."""

    period: float
    profile: Callable[[Array], Array]

    def __call__(self, x: Features) -> Array:
        days = x.values[self.variables[0]] - FIRST_MONDAY
        return on_grid(self.profile(days % self.period / self.period))[None]


def _cycles(x: Features) -> list[Piece]:
    """A week runs from Monday to Sunday, so that one step finds the weekend. Other cycles have no start."""
    profiles = {True: [_ramp], False: [_cosine, _sine]}
    return [
        Cycle("coordinate", 0, (j,), period, profile)
        for j, column in enumerate(x.columns)
        for period in column.periods
        for profile in profiles[period == 7]
    ]


def _ramp(phase: Array) -> Array:
    return np.sqrt(12) * (phase - 0.5)


def _cosine(phase: Array) -> Array:
    return np.sqrt(2) * np.cos(2 * np.pi * phase)


def _sine(phase: Array) -> Array:
    return _cosine(phase - 0.25)


def _baseline(problem: Problem, seed: int) -> Link | None:
    """The hint's mean given the features, over its plain mean, if it is an amount whose noise grows with it."""
    hint = problem.hint
    if hint is None or not problem.nonnegative or hint.mean() <= 0 or skewness(hint) < tuning.AMOUNT_SKEWNESS:
        return None
    amount = hint / hint.mean()
    # Taking out the treatment's part pushes some zeros below zero.
    risk = Risk(np.maximum(amount, 0)[:, None], np.ones((len(amount), 1)), GAMMA)
    log_mean = Sieve().fit(Rows(Problem(problem.x, risk, problem.cluster)), seed)
    logs = log_mean(problem.x)[:, 0]
    deviations = np.abs(amount - np.exp(logs))
    high = logs > np.median(logs)
    if not high.any() or deviations[high].mean() < tuning.AMOUNT_NOISE_RATIO * deviations[~high].mean():
        return None
    column = Column("baseline", logs)
    means = np.clip(np.exp(column.mean + column.sd * column.centres), *tuning.BASELINE_RANGE)
    return Link("baseline", 0, (), partial(_first, log_mean), column, means[None])


def _first(predictor: Predictor, x: Features) -> Array:
    return predictor.evaluate(x)[:, 0]


def _scale(column: Column) -> Array:
    """A coordinate by rank: two apart for a dummy, mostly normal scores if skewed, and otherwise the value itself."""
    table = column.centres
    if len(column.bins) == 2:
        table = 2.0 * (np.arange(BINS) > column.bins[0])
        table -= column.mass @ table
    elif column.skewed:
        table = column.standardized(ndtri((np.arange(BINS) + 0.5) / BINS) + 0.5 * np.clip(table, -3, 3))
    return on_grid(np.clip(table, -4, 4))[None]


def on_grid(values: Array) -> Array:
    """Round away the last digits. A chain would amplify them, so that a change of units changed its path."""
    return (np.round(values * 1024) / 1024).astype(SINGLE)
