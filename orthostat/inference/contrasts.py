"""Combinations of the arms' average effects, and a test of them all."""

from collections.abc import Sequence
from functools import reduce
from itertools import product
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
from scipy import special

from orthostat.core.rows import Array
from orthostat.data.combination import Combination, arm_weights, written
from orthostat.data.sample import Sample
from orthostat.data.treatment import Treatment
from orthostat.fitting.pipeline import Estimation
from orthostat.fitting.population import Population
from orthostat.inference.averages import projected
from orthostat.inference.estimates import Estimates
from orthostat.inference.family import Family

Others: TypeAlias = Literal["average", "baseline"]
# Below this, an eigenvalue of a correlation matrix is rounding.
SINGULAR = 1e-10


def of_arms(treatment: Treatment, asked: Combination | Sequence[Combination]) -> pd.DataFrame:
    """The weights that the user wrote: combinations by arms but the baseline, as are the other tables of weights."""
    listed: list[Any] = list(asked) if isinstance(asked, list | tuple) and asked else [asked]
    weights = [arm_weights(combination, treatment) for combination in listed]
    return pd.DataFrame(weights, pd.Index(map(written, listed), name="contrast"))


def between_arms(treatment: Treatment) -> pd.DataFrame:
    """The weights for each arm less each earlier one but the baseline."""
    assert treatment.arms is not None
    earlier, later = np.triu_indices(treatment.count - 1, 1)
    identity = np.eye(treatment.count - 1)
    arms = treatment.arms[1:]
    index = pd.Index([f"{arms[j]} - {arms[i]}" for i, j in zip(earlier, later)], name="contrast")
    return pd.DataFrame(identity[later] - identity[earlier], index)


def combined(effects: Estimates, weights: pd.DataFrame) -> Estimates:
    """A combination whose weights are NaN is unknown."""
    return effects.combine(weights.fillna(0).to_numpy(), weights.index).blanked(weights.isna().any(axis=1).to_numpy())


def combined_alike(fit: Estimation, population: Population, effects: Estimates, weights: pd.DataFrame) -> Estimates:
    """Where an arm's average leaves some rows out, a combination is over the rows that all of its arms have.

    Otherwise a difference between those rows and the rest would pass for one between the arms.
    """
    loss = fit.loss.averages

    def members(sample: Sample) -> Array:
        return loss.scores(sample, population).denominator != 0

    held = members(fit.scored.held) if loss.assignment else np.ones((1, 1))
    if (held == held[:, :1]).all():
        return combined(effects, weights)

    def one(row: pd.DataFrame) -> Estimates:
        used = row.to_numpy()[0] != 0
        shared = held[:, used].all(1)
        if (held[:, used].any(1) == shared).all():
            return combined(effects, row)
        if not shared.any():
            return Estimates.unknown(row.index)

        def in_every_arm(sample: Sample) -> Array:
            return np.atleast_2d(members(sample)[:, used].all(1)) * 1.0

        return combined(projected(fit, population, in_every_arm, effects.index), row)

    return Estimates.stack([one(weights.iloc[[i]]) for i in range(len(weights))], weights.index)


def joint_test(family: Family) -> pd.DataFrame:
    """That all of q estimates are zero. Those with no standard error are left out.

    With W = b' V^-1 b, and V taken to be Wishart with the estimates' harmonic mean v of degrees of freedom, Hotelling's
    F = W (v - q + 1) / (v q) has q and v - q + 1 of them. It is W / q in large samples, and t^2 for one estimate.
    """
    estimates, table = family
    known = np.flatnonzero(table["std_error"] > 0)
    count = len(known)
    row = {"statistic": np.nan, "df_num": count, "df": np.nan, "p_value": np.nan}
    if count:
        errors = estimates.std_error[known]
        correlation = estimates.covariance[np.ix_(known, known)] / np.outer(errors, errors)
        standardized = estimates.estimate[known] / errors
        degrees = 1 / np.mean(1 / table["df"].to_numpy()[known])
        left = degrees - count + 1
        if left >= 1 and np.linalg.eigvalsh(correlation)[0] > SINGULAR and family.has_own_p_values:
            statistic = standardized @ np.linalg.solve(correlation, standardized) * left / (degrees * count)
            row |= {"statistic": statistic, "df": left, "p_value": special.fdtrc(count, left, statistic)}
        else:
            # Too few clusters for an F, or a design with tests of its own: is any one effect significant?
            row["p_value"] = family.adjusted()["p_adjusted"].min()
    return pd.DataFrame([row], pd.Index(["all effects are zero"], name="hypothesis"))


def _factorial_terms(treatment: Treatment, others: Others) -> dict[str, Array]:
    """Each main effect and interaction, as weights on the cells of the full grid.

    A term is a Kronecker product over the factors. One in the term gives a level less its baseline. Any other gives
    its levels' mean, or its baseline.
    """
    choices = []
    for factor in treatment.factors:
        assert factor.arms is not None
        levels = np.eye(factor.count)
        own = {"": levels.mean(0) if others == "average" else levels[0]}
        plain = list(factor.arms) == [0, 1]
        for arm, level in zip(factor.arms[1:], levels[1:]):
            own[factor.name if plain else f"{factor.name}[{arm}]"] = level - levels[0]
        choices.append(own.items())
    terms = []
    # The first factor varies fastest, so that the terms come in the formula's order.
    for chosen in product(*choices[::-1]):
        names, weights = zip(*chosen[::-1])
        terms.append((list(filter(None, names)), reduce(np.kron, weights)))
    return {":".join(names): weights for names, weights in sorted(terms[1:], key=lambda term: len(term[0]))}


def of_factors(treatment: Treatment, others: Others) -> pd.DataFrame:
    """The weights for main effects and interactions. They are NaN for a term that needs a cell with no rows."""
    if not treatment.factors:
        # Crossed with nothing, a treatment's main effects are its effects.
        return pd.DataFrame(np.eye(len(treatment.contrasts)), pd.Index(treatment.contrasts, name="term"))
    terms = _factorial_terms(treatment, others)
    grid = np.array(list(terms.values()))
    needs_empty_cell = np.count_nonzero(np.delete(grid, treatment.cells, axis=1), axis=1) > 0
    weights = np.where(needs_empty_cell[:, None], np.nan, grid[:, list(treatment.cells[1:])])
    return pd.DataFrame(weights, pd.Index(list(terms), name="term"))
