"""How fast each nuisance model improves with more rows, and whether it misses something."""

from dataclasses import dataclass, field, replace
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np
import pandas as pd

from orthostat.core.rows import TINY, Array, Rows
from orthostat.data.sample import Sample
from orthostat.diagnostics.rivals import best_rival, strata_of
from orthostat.fitting.folds import deal
from orthostat.fitting.learners import ROLES, train
from orthostat.fitting.nuisance import Nuisance
from orthostat.fitting.pipeline import Estimation
from orthostat.parallel import LIGHT_ROWS, each


class Cut(NamedTuple):
    """One point of a curve: the rows are cut into `parts`, and `used` of those are fitted."""

    parts: int
    used: int


CUTS = (Cut(2, 2), Cut(6, 2), Cut(20, 3))
FEWEST_ROWS = 40
FEWEST_UNITS = 6
# The least standard error that a point's log error is given.
LEAST_SCATTER = 0.07
# The p-value below which a rival's correction is believed.
CREDIBLE = 0.05


def learned(fit: Estimation) -> list[Nuisance]:
    """The nuisances that are regressions fitted by the user's learners."""
    return [n for n in fit.loss.nuisances if fit.crossfit.fitted(n) and n.learner in ROLES and not n.problem]


def rows_of(nuisance: Nuisance, sample: Sample) -> Sample:
    return sample[nuisance.where(sample)] if nuisance.where else sample


def goodness(fit: Estimation) -> pd.DataFrame:
    """Each nuisance's held-out error."""
    rows = {}
    for nuisance in learned(fit):
        sample = rows_of(nuisance, fit.rows.held)
        observed = nuisance.observed(sample)
        centred = observed - np.average(observed, 0, sample.weight)
        left = np.average(nuisance.residual(sample) ** 2, 0, sample.weight).mean()
        total = np.average(centred**2, 0, sample.weight).mean()
        rows[nuisance.name] = fit.crossfit.learners[nuisance.learner].name, np.sqrt(left), 1 - left / (total or np.nan)
    return pd.DataFrame.from_dict(rows, "index", columns=["learner", "rmse", "r_squared"]).rename_axis("nuisance")


@dataclass(frozen=True, eq=False)
class Curve:
    """A nuisance's learning curve. What could not be measured is empty or NaN.

    Attributes:
        rows: How many rows the fit's own models were trained on.
        errors: Root mean squares at each of `sizes`, relative to the residual's.
        disagreement: The part of the error at the largest size by which fits to disjoint rows differ.
        exponent: a in error = c n^-a.
        missed: The share of the held-out residual variance that the best `rival` explains, with `missed_p` its p-value.
        shift: How far the fit's level would move with that rival's correction.
    """

    name: str
    role: str
    rows: float
    sizes: Array = field(default_factory=lambda: np.zeros(0))
    errors: Array = field(default_factory=lambda: np.zeros(0))
    disagreement: float = np.nan
    exponent: float = np.nan
    exponent_error: float = np.nan
    missed: float = np.nan
    missed_p: float = np.nan
    rival: str = ""
    shift: float = 0.0

    @property
    def interval(self) -> tuple[float, float]:
        """At 90%."""
        return self.exponent - 1.645 * self.exponent_error, self.exponent + 1.645 * self.exponent_error

    @property
    def misspecified(self) -> bool:
        """What is missed is real, and larger than an error of n^(-1/4) would be."""
        return self.missed_p < 0.005 and self.missed > self.rows**-0.5

    @property
    def large_error(self) -> bool:
        """Whether the fit's own error is shown to be above n^(-1/4).

        Smaller fits that agree, and are far from a whole fit that no rival improves, show only that it found more.
        """
        threshold = self.rows**-0.25
        return self.error > threshold and (self.disagreement > threshold or self.missed_p < CREDIBLE)

    @property
    def error(self) -> float:
        """Extrapolated to the fit's own training size."""
        if not np.isfinite(self.exponent):
            return float(self.errors[-1]) if len(self.errors) else np.nan
        extrapolated = self.errors[-1] * (self.rows / self.sizes[-1]) ** -np.clip(self.exponent, 0, 0.5)
        return float(max(extrapolated, np.sqrt(self.missed) if self.missed_p < CREDIBLE else 0))


def entropy_exponent(exponent: float) -> float:
    """The p at which a class's best error falls like n^-exponent."""
    return np.inf if exponent <= 0 else max(1 / exponent - 2, 0.0)


def _shift(fit: Estimation, nuisance: Nuisance, sample: Sample, correction: Array) -> float:
    """The Newton step in the fit's level that a correction to the nuisance calls for."""
    if correction.shape != nuisance(sample).shape or nuisance.where:
        return 0.0
    t = fit.predictor(sample.modifiers)
    risk = fit.loss.risk(sample)
    corrected = fit.loss.risk(sample.carrying(nuisance, nuisance(sample) + correction))
    return float(np.linalg.norm((corrected.gradient(t) - risk.gradient(t)).sum(0) / risk.curvature(t).sum(0)))


def _point(test: Sample, fits: list[Array], best: Array, noise: float) -> tuple[float, float, float]:
    """The error of fits to disjoint rows, the variance of its log, and their disagreement.

    It is the larger of two lower bounds: how far they are from each other, and how far from the best fit at hand.
    """
    distances = [np.mean((own - best) ** 2) / noise + 1e-12 for own in fits]
    disagreement = np.mean([np.mean((a - b) ** 2) / 2 for a, b in combinations(fits, 2)]) / noise
    scatter = np.var(np.log(distances) / 2, ddof=1) / len(fits)
    return np.sqrt(max(np.mean(distances), disagreement)), scatter, np.sqrt(disagreement)


def _measured(fit: Estimation, nuisance: Nuisance, sample: Sample, curve: Curve) -> Curve:
    strata = strata_of(nuisance, sample)
    units = pd.Series(sample.unit).groupby(strata).nunique().min()
    if len(sample) < 2 * FEWEST_ROWS or units < FEWEST_UNITS:
        return curve
    found = best_rival(fit, nuisance, sample)
    curve = replace(curve, missed=found.share, missed_p=found.p_value, rival=found.rival)
    best = nuisance.own(nuisance(sample), sample)
    if found.p_value < CREDIBLE:
        best = best + (nuisance.own(found.correction, sample) if nuisance.arm else found.correction)
        curve = replace(curve, shift=_shift(fit, nuisance, sample, found.correction))
    noise = np.mean((nuisance.observed(sample) - best) ** 2) + TINY
    aside = deal(sample, strata, min(8, units), fit.seed) == 0
    test = sample[aside]
    training = sample[~aside]
    cuts = [cut for cut in CUTS if len(training) / cut.parts >= FEWEST_ROWS and units >= 2 * cut.parts]

    def predict(job: tuple[Cut, int]) -> Array:
        cut, part = job
        rows = Rows(training[deal(training, strata[~aside], cut.parts, fit.seed) == part])
        return nuisance.own(train(nuisance, fit.crossfit.learners, rows, fit.seed)(test), test)

    jobs = [(cut, part) for cut in cuts for part in range(cut.used)]
    fits = iter(list(each(predict, jobs, light=len(training) < LIGHT_ROWS)))
    points = [_point(test, list(islice(fits, cut.used)), best[aside], noise) for cut in cuts]
    errors, scatter, disagreements = np.reshape(points, (-1, 3)).T
    sizes = np.array([len(training) / cut.parts for cut in cuts])
    curve = replace(curve, sizes=sizes[::-1], errors=errors[::-1])
    if len(cuts) < 2:
        return curve
    centred = np.log(sizes) - np.log(sizes).mean()
    exponent = -centred @ np.log(errors) / (centred @ centred)
    exponent_error = np.sqrt(max(scatter.mean(), LEAST_SCATTER**2) / (centred @ centred))
    return replace(curve, disagreement=disagreements[0], exponent=exponent, exponent_error=exponent_error)


def learning_curve(fit: Estimation, nuisance: Nuisance) -> Curve:
    whole = rows_of(nuisance, fit.rows.held)
    trained_share = 1 if fit.settings.scheme == "split" else 1 - 1 / max(fit.crossfit.folds, 2)
    unmeasured = Curve(nuisance.name, nuisance.learner, len(whole) / fit.rows.held_share * trained_share)
    sample = whole.some(max(12_000, fit.dataset.nobs // 25), fit.seed)
    try:
        return _measured(fit, nuisance, sample, unmeasured)
    except ValueError:
        # A learner that needs more rows than a small part has leaves the rate unknown.
        return unmeasured
