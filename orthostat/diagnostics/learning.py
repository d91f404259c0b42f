"""How fast each nuisance model improves with more rows, and whether it misses something."""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import special

from orthostat.core.risk import SQUARE
from orthostat.core.rows import Array, Rows, subsample
from orthostat.data.sample import Sample
from orthostat.designs.fixed_effects.loss import levels_of
from orthostat.fitting.crossfit import deal
from orthostat.fitting.learners import ROLES, Nuisance, learn
from orthostat.fitting.pipeline import Estimation
from orthostat.parallel import LIGHT_ROWS, each

# Each point of a curve: how many disjoint parts the rows are cut into, and how many of those are fitted.
CUTS = ((2, 2), (6, 2), (20, 3))
FEWEST_ROWS = 40


def learned(fit: Estimation) -> list[Nuisance]:
    """The nuisances that are regressions fitted by the user's learners."""
    return [n for n in fit.loss.nuisances if n.name in fit.crossfit.models and n.learner in ROLES and not n.problem]


def rows_of(nuisance: Nuisance, sample: Sample) -> Sample:
    return sample[nuisance.where(sample)] if nuisance.where else sample


def residual(nuisance: Nuisance, sample: Sample) -> Array:
    return nuisance.observed(sample) - nuisance.own(sample.values[nuisance.name], sample)


def goodness(fit: Estimation) -> pd.DataFrame:
    """Each nuisance's held-out error."""
    rows = {}
    for nuisance in learned(fit):
        sample = rows_of(nuisance, fit.rows.held)
        observed = nuisance.observed(sample)
        errors = residual(nuisance, sample), observed - np.average(observed, 0, sample.weight)
        left, total = (np.average(_centred(sample, error) ** 2, 0, sample.weight).mean() for error in errors)
        rows[nuisance.name] = fit.crossfit.learners[nuisance.learner].name, np.sqrt(left), 1 - left / (total or np.nan)
    return pd.DataFrame.from_dict(rows, "index", columns=["learner", "rmse", "r_squared"]).rename_axis("nuisance")


def _centred(sample: Sample, values: Array) -> Array:
    """With fixed effects, only the variation within them counts."""
    return levels_of(sample).within(values.T).T if sample.absorbed else values


@dataclass(frozen=True, eq=False)
class Curve:
    """Errors are root mean squares, relative to the residual's. `exponent` is a in error = c n^-a.

    `missed` is the share of the held-out residual variance that a richer learner explains, and `missed_p` its p-value.
    """

    name: str
    role: str
    sizes: Array
    errors: Array
    exponent: float
    exponent_error: float
    missed: float
    missed_p: float
    rows: float

    @property
    def interval(self) -> tuple[float, float]:
        return self.exponent - 1.645 * self.exponent_error, self.exponent + 1.645 * self.exponent_error

    @property
    def misspecified(self) -> bool:
        """What is missed is real, and larger than an error of n^(-1/4) would be."""
        return self.missed_p < 0.005 and self.missed > self.rows**-0.5

    @property
    def error(self) -> float:
        """Extrapolated to the fit's own training size."""
        if not np.isfinite(self.exponent):
            return float(self.errors[-1]) if len(self.errors) else np.nan
        extrapolated = self.errors[-1] * (self.rows / self.sizes[-1]) ** -np.clip(self.exponent, 0, 0.5)
        return float(max(extrapolated, np.sqrt(max(self.missed, 0))))


def entropy_exponent(exponent: float) -> float:
    """The p at which a class's best error falls like n^-exponent."""
    return np.inf if exponent <= 0 else max(1 / exponent - 2, 0.0)


def _strata(nuisance: Nuisance, sample: Sample) -> Array:
    labels = nuisance.arm or (nuisance.response if nuisance.classes else None)
    return labels(sample) if labels else np.zeros(len(sample), int)


def _missed(fit: Estimation, nuisance: Nuisance, sample: Sample) -> tuple[Array, float, float]:
    """Cross-fit the default learner to the held-out residuals."""
    errors = _centred(sample, residual(nuisance, sample))
    strata = _strata(nuisance, sample)
    sample = replace(
        sample.adding(errors=errors), fold=deal(sample, strata, 2, fit.seed + 1)[:, None], levels=None, absorbed=False
    )
    richer = replace(
        nuisance,
        name="missed",
        learner="auto",
        response=lambda s: s.values["errors"],
        shape=SQUARE,
        classes=0,
        points=None,
    )
    richer = replace(richer, response=lambda s: s.values["errors"][:, 0]) if nuisance.arm else richer
    crossfit = replace(fit.crossfit.fresh(), folds=2, repeats=1, scheme="dml2")
    found = richer.own(crossfit(Rows(sample), richer).held.values["missed"], sample)
    gain = sample.weight * (errors**2 - (errors - found) ** 2).sum(1)
    terms = gain if sample.cluster is None else np.bincount(sample.cluster, gain)
    share = gain.sum() / (sample.weight @ (errors**2).sum(1) + 1e-300)
    return found * (share > 0), float(share), float(special.ndtr(-terms.sum() / (np.sqrt(terms @ terms) + 1e-300)))


def _curve(fit: Estimation, nuisance: Nuisance) -> Curve:
    """At each size the error is the larger of two lower bounds: how far fits to disjoint rows are from each other,
    and how far they are from the best fit at hand."""
    whole = rows_of(nuisance, fit.rows.held)
    trained = (
        len(whole) / fit.rows.held_share * (1 if fit.settings.scheme == "split" else 1 - 1 / max(fit.crossfit.folds, 2))
    )
    sample = subsample(whole, max(12_000, fit.dataset.nobs // 25), fit.seed)
    strata = _strata(nuisance, sample)
    units = pd.Series(sample.position if sample.cluster is None else sample.cluster).groupby(strata).nunique().min()
    if len(sample) < 2 * FEWEST_ROWS or units < 6:
        return Curve(nuisance.name, nuisance.learner, np.zeros(0), np.zeros(0), np.nan, np.nan, np.nan, np.nan, trained)
    found, missed, missed_p = _missed(fit, nuisance, sample)
    best = nuisance.own(sample.values[nuisance.name], sample) + found
    noise = np.mean(_centred(sample, nuisance.observed(sample) - best) ** 2) + 1e-300
    aside = deal(sample, strata, min(8, units), fit.seed) == 0
    test, best, train, strata = sample[aside], best[aside], sample[~aside], strata[~aside]
    cuts = [(count, used) for count, used in CUTS if len(train) / count >= FEWEST_ROWS and units >= 2 * count]

    def predict(job: tuple[int, int]) -> Array:
        part = train[deal(train, strata, job[0], fit.seed) == job[1]]
        return nuisance.own(learn(nuisance, fit.crossfit.learners, Rows(part), fit.seed)(test), test)

    predictions = iter(
        list(
            each(
                predict, [(count, part) for count, used in cuts for part in range(used)], light=len(train) < LIGHT_ROWS
            )
        )
    )
    errors, scatter = [], []
    for _, used in cuts:
        fits = [next(predictions) for _ in range(used)]
        distances = [np.mean(_centred(test, own - best) ** 2) / noise + 1e-12 for own in fits]
        disagreement = np.mean([np.mean(_centred(test, a - b) ** 2) / 2 for a, b in combinations(fits, 2)]) / noise
        errors.append(np.sqrt(max(np.mean(distances), disagreement)))
        scatter.append(np.var(np.log(distances) / 2, ddof=1) / used)
    sizes, exponent, exponent_error = np.array([len(train) / count for count, _ in cuts]), np.nan, np.nan
    if len(cuts) > 1:
        centred = np.log(sizes) - np.log(sizes).mean()
        exponent = -centred @ np.log(errors) / (centred @ centred)
        exponent_error = np.sqrt(max(np.mean(scatter), 0.07**2) / (centred @ centred))
    return Curve(
        nuisance.name,
        nuisance.learner,
        sizes[::-1],
        np.array(errors)[::-1],
        exponent,
        exponent_error,
        missed,
        missed_p,
        trained,
    )


def curves(fit: Estimation) -> list[Curve]:
    def attempt(nuisance: Nuisance) -> Curve:
        try:
            return _curve(fit, nuisance)
        except ValueError:
            # A learner that needs more rows than a small part has leaves the rate unknown.
            return Curve(
                nuisance.name,
                nuisance.learner,
                np.zeros(0),
                np.zeros(0),
                np.nan,
                np.nan,
                np.nan,
                np.nan,
                len(fit.rows.held),
            )

    return fit.once("curves", lambda: [attempt(nuisance) for nuisance in learned(fit)])
