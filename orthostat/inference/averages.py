"""Averages of the effect. Overall, by group or along a curve, each is one projection of the scores."""

from collections.abc import Iterable
from functools import partial

import numpy as np
import pandas as pd

from orthostat.core.rows import Rows
from orthostat.data.sample import Sample
from orthostat.errors import OrthostatError, listing, warn
from orthostat.fitting.crossfit import one_repeat
from orthostat.fitting.pipeline import Estimation
from orthostat.fitting.population import Population
from orthostat.inference.estimates import Estimates
from orthostat.inference.missed import allowance
from orthostat.inference.moments import Basis, allowing, ones, project
from orthostat.inference.overlap import require_support, unsupported_contrasts
from orthostat.inference.sandwich import errors_of_sums

# A column is taken to predict treatment beyond this many standard errors.
CLEAR_IMBALANCE = 4


def projected(fit: Estimation, population: Population, basis: Basis, index: pd.Index) -> Estimates:
    """The best approximation to the effect by the basis, over the population."""
    require_support(fit, population)
    unsupported = np.repeat(unsupported_contrasts(fit, population), len(index) // len(fit.contrasts))
    return projected_over(fit.scored, fit, population, basis, index).blanked(unsupported)


def projected_over(
    rows: Rows[Sample], fit: Estimation, population: Population, basis: Basis, index: pd.Index
) -> Estimates:
    """The same over some of the fit's rows, with the allowance for missed confounding."""
    score = partial(fit.loss.averages.scores, population=population)
    estimates = fit.loss.averages.projection(rows.held, basis, index) or project(rows, score, basis, index)
    return allowing(estimates, allowance(fit, population), rows, score, basis)


def ate(fit: Estimation, population: Population) -> Estimates:
    index = pd.Index(fit.contrasts, name="contrast")
    return fit.once(("ate", population), lambda: projected(fit, population, ones, index))


def by_repeat(fit: Estimation, population: Population) -> pd.DataFrame:
    """The average effect with each repeat's nuisances alone."""
    require_support(fit, population)
    index = pd.Index(fit.contrasts, name="contrast")
    score = partial(fit.loss.averages.scores, population=population)
    splits = [fit.scored.map(partial(one_repeat, repeat=repeat)) for repeat in range(fit.settings.repeats)]
    estimates = [project(rows, score, ones, index).estimate for rows in splits]
    return pd.DataFrame(estimates, pd.RangeIndex(1, len(splits) + 1, name="split"), index)


def require_pretreatment(fit: Estimation, names: Iterable[str], method: str) -> None:
    roles = fit.dataset.roles
    later = {*roles.outcome.variables, *roles.treatment_variables} - set(roles.covariates)
    for name in later.intersection(names):
        raise OrthostatError(
            f"`{method}` needs columns fixed before treatment, and {name!r} is the outcome or the treatment."
        )


def warn_if_unadjusted(fit: Estimation, names: Iterable[str], basis: Basis) -> None:
    """A column that predicts treatment and was not adjusted for may confound the effects within its groups."""
    outside = [name for name in names if name not in fit.dataset.roles.adjusted_for]
    if not outside:
        return
    sample = fit.scored.held
    loss = fit.loss.averages
    riesz = loss.scores(sample, loss.populations[-1]).riesz[:, :1]
    terms = basis(sample).T * sample.weight[:, None] * riesz
    if (np.abs(terms.sum(0)) > CLEAR_IMBALANCE * errors_of_sums(sample, terms)).any():
        warn(
            f"{listing(outside)} predicts treatment but is not among the covariates, "
            "so these effects may be confounded."
        )
