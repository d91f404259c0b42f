"""Averages of the effect: overall, by group, and projected on terms. All are one regression of the scores."""

from collections.abc import Callable
from functools import partial
from itertools import combinations, pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy.interpolate import CubicSpline

from orthostat.core.rows import Array, Rows
from orthostat.data.columns import Variable, distinct, is_missing, require_columns
from orthostat.data.formula import caller_scope, parse
from orthostat.data.matrix import Matrix, independent
from orthostat.data.roles import numbers
from orthostat.data.sample import Sample
from orthostat.errors import OrthostatError, listing, require_choice, require_count, warn
from orthostat.fitting.crossfit import one_split
from orthostat.fitting.loss import Scores
from orthostat.fitting.pipeline import Estimation
from orthostat.inference.estimates import Estimates, labelled, sandwich
from orthostat.inference.overlap import require_support

Basis = Callable[[Sample], Array]
MOST_GROUPS = 200
FEW_VALUES = 10


def contrasts(fit: Estimation) -> list[str]:
    treatment = fit.dataset.encoder.treatment
    return list(fit.loss.outputs) or (treatment.contrasts if treatment else [fit.dataset.roles.outcome.label])


def ones(sample: Sample) -> Array:
    return np.ones((1, len(sample)))


def project(rows: Rows[Sample], score: Callable[[Sample], Scores], basis: Basis, index: pd.Index) -> Estimates:
    """Solve sum w basis (numerator - denominator basis' beta) = 0 for each contrast."""

    def moments(sample: Sample) -> tuple[Array, Array]:
        scores, values = score(sample), basis(sample)
        weighted = values * sample.weight
        exposed = [scores.exposed(values, j) for j in range(scores.numerator.shape[1])]
        return np.array([weighted @ part.T for part in exposed]), (weighted @ scores.numerator).T

    hessians, targets = rows.sum(moments, blocks=not rows.held.absorbed)
    inverses = np.linalg.pinv(hessians, rtol=1e-13)
    coefs = np.einsum("kab,kb->ka", inverses, targets)

    def terms(sample: Sample) -> tuple[Array, Array]:
        scores, values = score(sample), basis(sample)
        influences, leverages = [], []
        for j, (inverse, coef) in enumerate(zip(inverses, coefs)):
            pull = inverse @ values * sample.weight
            influences.append(pull * (scores.numerator[:, j] - coef @ scores.exposed(values, j)))
            leverages.append((pull * scores.riesz[:, j]) ** 2)
        return np.vstack(influences).T, np.vstack(leverages).T

    return Estimates(index, coefs.ravel(), *sandwich(rows, terms, coefs.size, coefs.shape[1]))


def _projected(fit: Estimation, population: str | None, basis: Basis, index: pd.Index) -> Estimates:
    loss = fit.loss.averages
    population = loss.populations[0] if population is None else population
    require_choice("population", population, loss.populations)
    require_support(fit, population)
    return project(fit.scored, partial(loss.scores, population=population), basis, index)


def ate(fit: Estimation, population: str) -> Estimates:
    return fit.once(
        ("ate", population), lambda: _projected(fit, population, ones, pd.Index(contrasts(fit), name="contrast"))
    )


def by_split(fit: Estimation, population: str) -> pd.DataFrame:
    """The average effect with each repeat's nuisances alone."""
    index, repeats = pd.Index(contrasts(fit), name="contrast"), range(fit.settings.repeats)
    splits = [fit.scored.map(lambda sample, r=r: one_split(sample, r)) for r in repeats]  # type: ignore[misc]
    estimates = [
        project(rows, partial(fit.loss.averages.scores, population=population), ones, index).estimate for rows in splits
    ]
    return pd.DataFrame(estimates, pd.RangeIndex(1, len(splits) + 1, name="split"), index)


def _require_pretreatment(fit: Estimation, names: list[str], method: str) -> None:
    roles = fit.dataset.roles
    for name in set(names) & {*roles.outcome.variables, *(roles.treatment.variables if roles.treatment else ())}:
        if name not in roles.covariates:
            raise OrthostatError(
                f"`{method}` needs columns fixed before treatment, and {name!r} is the outcome or the treatment."
            )


def _warn_if_unadjusted(fit: Estimation, names: list[str], basis: Basis) -> None:
    """A column that predicts treatment and was not adjusted for may confound the effects within its groups."""
    roles, sample, loss = fit.dataset.roles, fit.scored.held, fit.loss.averages
    if outside := [name for name in names if name not in (*roles.covariates, *roles.absorb)]:
        terms = basis(sample).T * (sample.weight * loss.scores(sample, loss.populations[-1]).riesz[:, 0])[:, None]
        if sample.cluster is not None:
            terms = pd.DataFrame(terms).groupby(sample.cluster).sum().to_numpy()
        if (terms.sum(0) ** 2 > 16 * (terms**2).sum(0)).any():
            warn(
                f"{listing(outside)} predicts treatment but is not among the covariates, "
                "so these effects may be confounded."
            )


def blp(fit: Estimation, terms: Any, population: str | None) -> Estimates:
    encoder, held = fit.dataset.encoder, fit.scored.held
    if terms is None:
        names, variables = held.modifiers.names, []

        def columns(sample: Sample) -> Array:
            return sample.modifiers.values
    else:
        frame = held.frame
        listed = [terms] if isinstance(terms, str) else list(terms)
        text = " + ".join(f"`{term}`" if term in frame.columns else str(term) for term in listed) or "1"
        outcome = encoder.roles.outcome.variables[0]
        part = parse(f"`{outcome}` ~ {text}", list(frame.columns), encoder.roles.essential, caller_scope())[1]
        _require_pretreatment(fit, variables := part.variables, "blp")
        keep = encoder.roles.missing == "keep"
        matrix = Matrix(
            part, {name: Variable.learn(frame[name], part.declared_factors, keep) for name in variables}, frame
        )
        kept = independent(matrix.finite(frame))
        names = [name for name, used in zip(matrix.names, kept) if used]
        if not kept.all():
            warn(f"Dropped {listing(set(matrix.names) - set(names))}: constant, or a combination of earlier terms.")

        def columns(sample: Sample) -> Array:
            return np.array(matrix.finite(sample.frame)).reshape(len(kept), len(sample))[kept]

    if len(names) + 1 >= min([len(held) / 2, *held.cluster_counts[:2]]):
        raise OrthostatError(
            f"{len(names):,} terms are too many to project on with these rows or clusters. Name a few in `blp(terms)`."
        )
    values = columns(held)
    mean, scale = values.mean(1, keepdims=True), values.std(1, keepdims=True)
    scale[scale == 0] = 1

    def basis(sample: Sample) -> Array:
        return np.vstack([ones(sample), (columns(sample) - mean) / scale])

    _warn_if_unadjusted(fit, variables, basis)
    estimates = _projected(
        fit, population, basis, labelled(contrasts(fit), pd.Index(["Intercept", *names], name="term"))
    )
    return estimates.combine(np.kron(np.eye(len(contrasts(fit))), to_units(mean[:, 0], scale[:, 0])), estimates.index)


def to_units(mean: Array, scale: Array) -> Array:
    """The map from an intercept and slopes on standardized terms to the same in the data's units."""
    matrix = np.diag(np.append(1, 1 / scale))
    matrix[0, 1:] = -mean / scale
    return matrix


def _grouping(column: pd.Series, quantiles: int) -> tuple[Callable[[pd.Series], Array], list[Any]]:
    """Codes and labels: each value, or quantile ranges for a number with many. Missing values are a group."""
    levels = distinct(column)
    if len(levels) > FEW_VALUES and pd.api.types.is_numeric_dtype(column):
        values = column.to_numpy(float, na_value=np.nan)
        cuts = np.unique(np.nanquantile(values, np.arange(1, quantiles) / quantiles, method="lower"))
        cuts = cuts[cuts < np.nanmax(values)] if cuts[0] < np.nanmax(values) else levels[[-2]].to_numpy(float)
        labels = [
            f"≤ {cuts[0]:.6g}",
            *(f"{a:.6g} to {b:.6g}" for a, b in pairwise(cuts)),
            f"> {cuts[-1]:.6g}",
        ]

        def find(column: pd.Series) -> Array:
            return np.searchsorted(cuts, column.to_numpy(float, na_value=np.nan))
    else:
        labels, find = list(levels), levels.get_indexer
    return lambda column: np.where(is_missing(column), len(labels), find(column)), [*labels, "(missing)"]


def gate(fit: Estimation, by: Any, quantiles: int, population: str | None) -> tuple[Estimates, Array]:
    """The effect in each group, and its rows."""
    require_count("quantiles", quantiles, 2)
    held = fit.scored.held
    whole = held.source.frame
    if isinstance(by, str) or (isinstance(by, list | tuple) and len(by) < min(len(whole), 6)):
        names = [by] if isinstance(by, str) else list(by)
        require_columns(whole, names, "`gate`")
        _require_pretreatment(fit, names, "gate")
        readers = [lambda sample, name=name: sample.source.frame[name].iloc[sample.position] for name in names]
    else:
        fit.require_memory("gate with labels")
        given = pd.Series(by) if np.ndim(by) == 1 else pd.Series([])
        # A longer Series is on some other index, such as a long panel's where the rows here are units.
        if isinstance(by, pd.Series) and len(by) <= len(whole) and not by.index.equals(whole.index):
            given = by.reindex(whole.index) if by.index.is_unique and by.index.isin(whole.index).all() else given[:0]
        if len(given) != len(whole) or given.isna().all():
            raise OrthostatError(
                f"`by` must name columns, or give a label for each of the {len(whole):,} rows, on their index."
            )
        names, readers = [str(given.name or "group")], [lambda sample: given.iloc[sample.position]]  # type: ignore[list-item,misc]
    groupings = [_grouping(read(held), quantiles) for read in readers]
    shape = [len(labels) for _, labels in groupings]
    if np.prod([size - 1 for size in shape]) > MOST_GROUPS:
        raise OrthostatError(f"{listing(names)} makes more than {MOST_GROUPS} groups. Merge some first.")

    def cells(sample: Sample) -> Array:
        codes = [find(read(sample)) for read, (find, _) in zip(readers, groupings)]
        if any((code < 0).any() for code in codes):
            raise OrthostatError(
                f"{listing(names)} has a group too rare to be found in a Dask DataFrame. Merge it with another."
            )
        return np.ravel_multi_index(codes, shape)

    def tally(sample: Sample) -> tuple[Array, Array]:
        """Rows in each group, and how many of them push its estimate up and down."""
        cell, riesz = cells(sample), fit.loss.averages.scores(sample, fit.loss.averages.populations[-1]).riesz
        pushes = [[np.bincount(cell, column * sign > 0, np.prod(shape)) for sign in (1, -1)] for column in riesz.T]
        return np.bincount(cell, minlength=np.prod(shape)), np.array(pushes)

    counts, pushes = fit.scored.sum(tally, blocks=not held.absorbed)
    present = np.flatnonzero(counts)
    keys = [[labels[i] for i in codes] for (_, labels), codes in zip(groupings, np.unravel_index(present, shape))]
    index = pd.Index(keys[0], name=names[0]) if len(names) == 1 else pd.MultiIndex.from_arrays(keys, names=names)

    def basis(sample: Sample) -> Array:
        return np.equal.outer(present, cells(sample)) * 1.0

    _warn_if_unadjusted(fit, names if set(names) <= set(whole.columns) else [], basis)
    estimates = _projected(fit, population, basis, labelled(contrasts(fit), index))
    thin = (pushes[:, :, present].min(1) < 2).ravel()
    if held.cluster is not None:
        spans = pd.Series(held.cluster).groupby(cells(held)).nunique().reindex(present).to_numpy()
        thin |= np.tile(spans < 2, len(pushes))
    if thin.any():
        warn(
            f"No effect can be estimated for {listing(estimates.index[thin])}: "
            "too few rows in an arm, or one cluster only."
        )
    return estimates.blanked(thin), np.tile(counts[present], len(pushes))


def differences(fit: Estimation, groups: Estimates) -> Estimates:
    """Each later group minus each earlier one, within each contrast."""
    count = len(groups.index) // len(contrasts(fit))
    if not 2 <= count <= 40:
        raise OrthostatError(f"Differences need from 2 to 40 groups, and there are {count}.")
    names, pairs = groups.index[:count], list(combinations(range(count), 2))
    names = names.droplevel(0) if len(contrasts(fit)) > 1 else names
    matrix = np.kron(np.eye(len(contrasts(fit))), [np.eye(count)[b] - np.eye(count)[a] for a, b in pairs])
    index = labelled(contrasts(fit), pd.Index([f"{names[b]} minus {names[a]}" for a, b in pairs], name="difference"))
    known = Estimates(groups.index, np.nan_to_num(groups.estimate), np.nan_to_num(groups.covariance), groups.df)
    return known.combine(matrix, index).blanked(np.abs(matrix) @ np.isnan(groups.estimate) > 0)


def curve(fit: Estimation, name: str, population: str | None) -> Estimates:
    """The average effect at each value of one column, by a natural cubic spline; by group if it has few values."""
    held = fit.scored.held
    require_columns(held.source.frame, [name], "`effect_curve`")
    if population is not None:
        require_choice("population", population, fit.loss.averages.populations)
    column = held.frame[name]
    if not pd.api.types.is_numeric_dtype(column) or column.nunique() <= FEW_VALUES:
        return gate(fit, name, 4, population)[0]
    _require_pretreatment(fit, [name], "effect_curve")
    loss = fit.loss.averages
    members = (loss.scores(held, population or loss.populations[0]).denominator != 0).any(1)
    values = numbers(held.frame, name, "column")[members]
    count = int(np.clip(min([len(values), *held.cluster_counts[:1]]) ** 0.18, 3, 9))
    knots = np.unique(np.nanquantile(values, np.linspace(0.05, 0.95, count)))
    knots = knots if len(knots) > 1 else np.array([np.nanmin(values), np.nanmax(values)])
    natural = CubicSpline(knots, np.eye(len(knots)), bc_type="natural")

    def spline(values: Array) -> Array:
        """A row for each knot, straight beyond the last ones, and a row that marks missing values."""
        inside = np.clip(values, knots[0], knots[-1])
        return np.vstack(
            [np.nan_to_num(natural(inside).T + natural(inside, 1).T * (values - inside)), np.isnan(values)]
        )

    def basis(sample: Sample) -> Array:
        return spline(numbers(sample.frame, name, "column"))

    grid = np.unique(np.nanquantile(values, np.linspace(0.025, 0.975, 39)))
    fitted = _projected(fit, population, basis, pd.RangeIndex((len(knots) + 1) * len(contrasts(fit))))
    return fitted.combine(
        np.kron(np.eye(len(contrasts(fit))), spline(grid).T), labelled(contrasts(fit), pd.Index(grid, name=name))
    )
