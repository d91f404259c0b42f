"""Bounds on the average effect under an unobserved confounder (Chernozhukov, Cinelli, Newey, Sharma and Syrgkanis)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from scipy import special
from scipy.optimize import brentq

from orthostat.core.rows import Array, Rows
from orthostat.data.sample import Sample
from orthostat.errors import OrthostatError, suggestion
from orthostat.fitting.pipeline import Estimation
from orthostat.fitting.population import Population
from orthostat.inference.estimates import Estimates
from orthostat.inference.moments import weighted_means
from orthostat.inference.tidy import require_level

Benchmark: TypeAlias = str | Sequence[str | Sequence[str]] | None
NEARLY_ALL = 1 - 1e-12


class Confounder(NamedTuple):
    """The shares of the outcome's residual variance and of the treatment weights' variance that it explains."""

    outcome_share: float
    treatment_share: float
    observed_rho: float = np.nan


@dataclass(frozen=True, eq=False)
class Exposure:
    """One contrast's estimate, and the scale of its bias: sqrt(noise * weight).

    Attributes:
        noise: The outcome's residual variance.
        weight: The Riesz weight's mean square.
        covariance: Of the estimate and the scale.
    """

    estimate: float
    noise: float
    weight: float
    covariance: Array
    df: float

    def bounds(self, outcome_share: Array | float, treatment_share: Array | float, level: float) -> Array:
        """The lower and upper bound, and then each one's one-sided confidence limit."""
        strength = np.sqrt(outcome_share * treatment_share / (1 - treatment_share))
        bias = strength * np.sqrt(self.noise * self.weight)
        low = self.estimate - bias
        high = self.estimate + bias
        variance = self.covariance[0, 0] + strength**2 * self.covariance[1, 1]
        shared = 2 * strength * self.covariance[0, 1]
        critical = special.stdtrit(self.df, level)
        return np.array(
            [low, high, low - critical * np.sqrt(variance - shared), high + critical * np.sqrt(variance + shared)]
        )

    def robustness(self, level: float = 0.5) -> float:
        """The equal share of both variances at which a confidence limit reaches zero; by default, the bound does."""

        def margin(share: float) -> float:
            low, high = self.bounds(share, share, level)[2:]
            return max(low, -high)

        if np.isnan(self.estimate):
            return np.nan
        if margin(0) <= 0:
            return 0.0
        return 1.0 if margin(NEARLY_ALL) > 0 else float(brentq(margin, 0, NEARLY_ALL))


def _exposures(fit: Estimation, sample: Sample, population: Population, average: Estimates) -> list[Exposure]:
    scores = fit.loss.averages.scores(sample, population)
    assert scores.riesz_moment is not None and scores.residual is not None

    def mean(values: Array) -> Array:
        return np.average(values, axis=0, weights=sample.weight)

    mass = mean(scores.denominator)
    effect = mean(scores.numerator) / mass
    squares = np.broadcast_to((scores.residual - effect * scores.lever) ** 2, scores.riesz.shape)
    # The orthogonal estimate of the weight's mean square can be negative by chance. The plain one then serves.
    orthogonal = (2 * scores.riesz_moment - scores.riesz**2) / mass**2
    weights = np.where(mean(orthogonal) > 0, orthogonal, (scores.riesz / mass) ** 2)
    noise = mean(squares)
    weight = mean(weights)

    on_effect = (scores.numerator - effect * scores.denominator) / mass
    on_scale = (squares / noise + weights / weight - 2 * scores.denominator / mass) * np.sqrt(noise * weight) / 2
    found = []
    for j, df in enumerate(average.df):
        both = weighted_means(sample, np.column_stack([on_effect[:, j], on_scale[:, j]]), pd.RangeIndex(2))
        # A design may know of noise that the scores do not show.
        hidden = np.diag([max(average.covariance[j, j] - both.covariance[0, 0], 0), 0])
        found.append(Exposure(average.estimate[j], noise[j], weight[j], both.covariance + hidden, df))
    return found


def exposures(fit: Estimation, population: Population, average: Estimates) -> list[Exposure]:
    """`average` is the effect on that population."""
    fit.require_memory("sensitivity")
    return fit.once(("exposures", population), lambda: _exposures(fit, fit.scored.held, population, average))


def _columns_without(fit: Estimation, names: list[str]) -> list[int]:
    """The features that use none of these columns or terms."""
    encoder = fit.dataset.encoder
    parts = (encoder.roles.modifiers, encoder.roles.controls)
    uses = {part.spelled(term): set(part.aliases(term).values()) for part in parts for term in part.terms}
    sources = [{term, *uses.get(term, [term.removesuffix(" is missing")])} for term in encoder.terms]
    for name in names:
        if not any(name in source for source in sources):
            raise OrthostatError(
                f"The benchmark {name!r} is not a covariate with columns in this fit. {suggestion(name, encoder.terms)}"
            )
    return [j for j, source in enumerate(sources) if source.isdisjoint(names)]


def _mean_scores(fit: Estimation, sample: Sample, population: Population) -> Array:
    scores = fit.loss.averages.scores(sample, population)
    return sample.weight @ scores.numerator / (sample.weight @ scores.denominator)


def _benchmark(fit: Estimation, names: list[str], population: Population, average: Estimates) -> list[Confounder]:
    """Refit without some covariates, to see how much of each variance they explain, and how far the estimate moves."""
    sample = fit.prepared.held
    given = fit.dataset.rows.held.quantities
    short = replace(sample, x=sample.x.select(_columns_without(fit, names)), modifier_count=0, quantities=given)
    crossfit = fit.crossfit.fresh()
    refitted = crossfit.evaluated(fit.loss.averages.prepare(Rows(short), crossfit)).held
    moves = _mean_scores(fit, refitted, population) - _mean_scores(fit, fit.scored.held, population)
    before = exposures(fit, population, average)
    after = _exposures(fit, refitted, population, average)
    confounders = []
    for with_them, without, move in zip(before, after, moves):
        noise = without.noise - with_them.noise
        weight = with_them.weight - without.weight
        rho = 1.0
        if noise > 0 and weight > 0:
            rho = np.clip(move / np.sqrt(noise * weight), -1, 1)
        outcome_share = np.clip(noise / with_them.noise, 0, 1)
        confounders.append(Confounder(outcome_share, np.clip(weight / without.weight, 0, 0.99), rho))
    return confounders


def _table(exposure: Exposure, confounders: dict[str, Confounder], level: float) -> pd.DataFrame:
    table = pd.DataFrame(list(confounders.values()), pd.Index(list(confounders), name="confounder"), dtype=float)
    table.insert(0, "estimate", exposure.estimate)
    bounds = exposure.bounds(table["outcome_share"].to_numpy(), table["treatment_share"].to_numpy(), level)
    table[["bound_low", "bound_high", "conf_low", "conf_high"]] = bounds.T
    return table.assign(robustness_value=exposure.robustness(), robustness_value_ci=exposure.robustness(level))


def sensitivity(
    fit: Estimation,
    benchmark: Benchmark,
    assumed: Confounder,
    population: Population,
    average: Estimates,
    level: float,
    with_covariates: Callable[[], Estimation],
) -> pd.DataFrame:
    """Benchmarks are measured in the fit that `with_covariates` gives."""
    require_level(level)
    if not (0 <= assumed.outcome_share <= 1 and 0 <= assumed.treatment_share < 1):
        raise OrthostatError("`outcome_share` and `treatment_share` are shares of variance: at least 0 and below 1.")
    found = exposures(fit, population, average)
    scenarios = {"assumed": [assumed] * len(found)}
    entries = [benchmark] if isinstance(benchmark, str) else benchmark
    for entry in [] if entries is None else entries:
        names = [entry] if isinstance(entry, str) else list(entry)
        scenarios[f"like {' + '.join(names)}"] = _benchmark(with_covariates(), names, population, average)
    tables = {
        contrast: _table(exposure, {name: confounders[j] for name, confounders in scenarios.items()}, level)
        for j, (contrast, exposure) in enumerate(zip(fit.contrasts, found))
    }
    return next(iter(tables.values())) if len(tables) == 1 else pd.concat(tables, names=["contrast"])
