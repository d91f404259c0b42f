"""The best linear projection of the effect on some terms."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from orthostat.core.rows import Array
from orthostat.data.columns import Variable
from orthostat.data.formula import caller_scope, parse
from orthostat.data.matrix import Matrix, independent
from orthostat.data.sample import Sample
from orthostat.errors import OrthostatError, listing, warn
from orthostat.fitting.pipeline import Estimation
from orthostat.fitting.population import Population
from orthostat.inference.averages import projected, require_pretreatment, warn_if_unadjusted
from orthostat.inference.estimates import Estimates
from orthostat.inference.moments import Basis, ones
from orthostat.inference.tidy import labelled


class Terms(NamedTuple):
    """Each term's name, the columns that they are made from, and their values, terms by n."""

    names: list[str]
    variables: list[str]
    values: Basis


def _read_terms(fit: Estimation, terms: str | Sequence[str]) -> Terms:
    roles = fit.dataset.roles
    frame = fit.scored.held.frame
    listed = [terms] if isinstance(terms, str) else list(terms)
    text = " + ".join(f"`{term}`" if term in frame.columns else str(term) for term in listed) or "1"
    part = parse(f"`{roles.outcome.variables[0]}` ~ {text}", list(frame.columns), roles.essential, caller_scope())[1]
    require_pretreatment(fit, part.variables, "blp")
    keep = roles.missing == "keep"
    variables = {name: Variable.learn(frame[name], part.declared_factors, keep) for name in part.variables}
    matrix = Matrix(part, variables, frame)
    kept = independent(matrix.finite(frame))
    if dropped := [name for name, used in zip(matrix.names, kept) if not used]:
        warn(f"Dropped {listing(dropped)}: constant, or a combination of earlier terms.")

    def values(sample: Sample) -> Array:
        return np.array(matrix.finite(sample.frame)).reshape(len(kept), len(sample))[kept]

    return Terms([name for name, used in zip(matrix.names, kept) if used], part.variables, values)


def to_units(mean: Array, scale: Array) -> Array:
    """The map from an intercept and slopes on standardized terms to the same in the data's units."""
    matrix = np.diag(np.append(1, 1 / scale))
    matrix[0, 1:] = -mean / scale
    return matrix


def blp(fit: Estimation, terms: str | Sequence[str] | None, population: Population) -> Estimates:
    """On the modifiers, unless there are `terms`."""
    held = fit.scored.held
    if terms is None:
        names, variables, values = Terms(held.modifiers.names, [], lambda sample: sample.modifiers.values)
    else:
        names, variables, values = _read_terms(fit, terms)
    if len(names) + 1 >= min([len(held) / 2, *held.cluster_counts[:2]]):
        raise OrthostatError(
            f"{len(names):,} terms are too many to project on with these rows or clusters. Name a few in `blp(terms)`."
        )
    columns = values(held)
    # Indicators keep their zero, so that a group with no estimate leaves the others' alone.
    mean = np.where(np.isin(columns, (0, 1)).all(1), 0, columns.mean(1))
    scale = columns.std(1)
    scale[scale == 0] = 1

    def basis(sample: Sample) -> Array:
        return np.vstack([ones(sample), (values(sample) - mean[:, None]) / scale[:, None]])

    warn_if_unadjusted(fit, variables, basis)
    index = labelled(fit.contrasts, pd.Index(["Intercept", *names], name="term"))
    standardized = projected(fit, population, basis, index)
    return standardized.combine(np.kron(np.eye(len(fit.contrasts)), to_units(mean, scale)), index)
