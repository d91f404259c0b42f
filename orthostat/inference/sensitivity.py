"""Bounds on the average effect under an unobserved confounder (Chernozhukov, Cinelli, Newey, Sharma and Syrgkanis)."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from scipy.optimize import brentq

from orthostat.core.rows import Array, Rows
from orthostat.data.sample import Sample
from orthostat.errors import OrthostatError, suggestion
from orthostat.fitting.loss import Scores
from orthostat.fitting.pipeline import Estimation
from orthostat.inference.averages import ate, contrasts
from orthostat.inference.estimates import Estimates, critical_value, weighted_means


@dataclass(frozen=True, eq=False)
class Exposure:
    """One contrast's estimate, and the scale of its bias: sqrt(residual variance * the Riesz weight's mean square)."""

    estimate: float
    noise: float
    weight: float
    covariance: Array
    df: float

    @property
    def scale(self) -> float:
        return float(np.sqrt(self.noise * self.weight))

    def bounds(self, outcome: Any, treatment: Any, level: float, rho: float = 1.0) -> Array:
        """The lower and upper bound, and each one's one-sided confidence limit."""
        strength = abs(rho) * np.sqrt(outcome * treatment / (1 - treatment))
        (a, b), (_, c) = self.covariance
        errors = [np.sqrt(a + 2 * sign * strength * b + strength**2 * c) for sign in (-1, 1)]
        low, high, critical = (
            self.estimate - strength * self.scale,
            self.estimate + strength * self.scale,
            special.stdtrit(self.df, level),
        )
        return np.array([low, high, low - critical * errors[0], high + critical * errors[1]])

    def robustness(self, level: float | None) -> float:
        """The equal share of both residual variances at which the bound, or its confidence limit, reaches zero."""

        def margin(share: float) -> float:
            low, high = self.bounds(share, share, level or 0.5)[2:]
            return max(low, -high)

        return 0.0 if margin(0) <= 0 else 1.0 if margin(1 - 1e-12) > 0 else float(brentq(margin, 0, 1 - 1e-12))


def _exposures(
    fit: Estimation, rows: Rows[Sample], population: str, estimates: Estimates | None = None
) -> list[Exposure]:
    sample = rows.held
    scores: Scores = fit.loss.averages.scores(sample, population)
    if scores.riesz_moment is None or scores.residual is None:
        raise OrthostatError("`sensitivity` covers unconfounded designs. With an instrument, see `anderson_rubin()`.")

    def mean(values: Array) -> Array:
        return np.average(values, axis=0, weights=sample.weight)

    mass = mean(scores.denominator)
    effect = mean(scores.numerator) / mass
    squares = np.broadcast_to((scores.residual - effect * scores.lever) ** 2, scores.riesz.shape)
    weights = (2 * scores.riesz_moment - scores.riesz**2) / mass**2
    weights = np.where(mean(weights) > 0, weights, (scores.riesz / mass) ** 2)
    noise, weight, found = mean(squares), mean(weights), []
    for j in range(len(effect)):
        relative = squares[:, j] / noise[j] + weights[:, j] / weight[j] - 2 * scores.denominator[:, j] / mass[j]
        influence = (scores.numerator[:, j] - effect[j] * scores.denominator[:, j]) / mass[j]
        both = Rows(sample.adding(both=np.column_stack([influence, relative * np.sqrt(noise[j] * weight[j]) / 2])))
        spread = weighted_means(both, lambda part: part.values["both"], pd.RangeIndex(2))
        found.append(
            Exposure(effect[j], noise[j], weight[j], spread.covariance, (estimates or spread).df[j if estimates else 0])
        )
    return found


def exposures(fit: Estimation, population: str) -> list[Exposure]:
    fit.require_memory("sensitivity")
    return fit.once(("exposures", population), lambda: _exposures(fit, fit.scored, population, ate(fit, population)))


def _benchmark(fit: Estimation, names: list[str], population: str) -> list[tuple[float, float, float]]:
    """Refit without some covariates, to see how much of each variance they explain, and how far the estimate moves."""
    encoder, sample = fit.dataset.encoder, fit.prepared.held
    uses = {
        part.spelled(term): set(part.aliases(term).values())
        for part in (encoder.roles.modifiers, encoder.roles.controls)
        for term in part.terms
    }
    columns = [{term, *uses.get(term, [term.removesuffix(" is missing")])} for term in encoder.terms]
    for name in names:
        if not any(name in column for column in columns):
            raise OrthostatError(
                f"The benchmark {name!r} is not a covariate with columns in this fit. {suggestion(name, encoder.terms)}"
            )
    kept = [j for j, column in enumerate(columns) if not column & set(names)]
    short = replace(sample, x=sample.x.select(kept), modifier_count=0, values=fit.dataset.rows.held.values)
    crossfit = fit.crossfit.fresh()
    refitted = _exposures(fit, crossfit.evaluated(fit.loss.averages.prepare(Rows(short), crossfit)), population)
    gains = []
    for long, less in zip(exposures(fit, population), refitted):
        noise, weight = less.noise - long.noise, long.weight - less.weight
        rho = (
            np.clip((less.estimate - long.estimate) / np.sqrt(noise * weight), -1, 1)
            if noise > 0 and weight > 0
            else 1.0
        )
        gains.append((np.clip(noise / long.noise, 0, 1), np.clip(weight / less.weight, 0, 0.99), rho))
    return gains


def sensitivity(
    fit: Estimation, benchmark: Any, outcome: float, treatment: float, population: str, level: float
) -> pd.DataFrame:
    critical_value(level, 1)
    if not (0 <= outcome <= 1 and 0 <= treatment < 1):
        raise OrthostatError("`outcome_share` and `treatment_share` are shares of variance: at least 0 and below 1.")
    found = exposures(fit, population)
    scenarios = {"assumed": [(outcome, treatment, np.nan)] * len(found)}
    for entry in [] if benchmark is None else [benchmark] if isinstance(benchmark, str) else benchmark:
        names = [entry] if isinstance(entry, str) else list(entry)
        scenarios[f"like {' + '.join(names)}"] = _benchmark(fit, names, population)
    tables = {}
    for j, (name, exposure) in enumerate(zip(contrasts(fit), found)):
        robustness = exposure.robustness(None), exposure.robustness(level)
        rows = [
            (exposure.estimate, *shares[j], *exposure.bounds(*shares[j][:2], level), *robustness)
            for shares in scenarios.values()
        ]
        columns = [
            "estimate",
            "outcome_share",
            "treatment_share",
            "observed_rho",
            "bound_low",
            "bound_high",
            "conf_low",
            "conf_high",
        ]
        tables[name] = pd.DataFrame(
            rows, pd.Index(scenarios, name="confounder"), [*columns, "robustness_value", "robustness_value_ci"]
        )
    return next(iter(tables.values())) if len(tables) == 1 else pd.concat(tables, names=["contrast"])
