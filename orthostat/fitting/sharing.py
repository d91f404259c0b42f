"""Let the fits of several outcomes share the work that does not depend on the outcome."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import joblib

from orthostat.core.rows import Rows
from orthostat.data.sample import Sample
from orthostat.fitting.nuisance import COVARIATES, Nuisance

_shared: ContextVar[dict[str, Any] | None] = ContextVar("shared", default=None)


@contextmanager
def sharing() -> Iterator[None]:
    """The enclosed fits, which must have the same settings, train each model of the treatment once."""
    token = _shared.set({})
    try:
        yield
    finally:
        _shared.reset(token)


def shared_models() -> dict[str, Any]:
    """By fingerprint, what the enclosing `sharing` has kept. Outside one, nothing is kept."""
    models = _shared.get()
    return {} if models is None else models


def fingerprint(nuisance: Nuisance, rows: Rows[Sample]) -> str:
    """A digest of all that a nuisance's models depend on, so that sharing them changes no number.

    It is empty for a nuisance that is not to be shared.
    """
    plain = nuisance.features is COVARIATES and not (nuisance.problem or nuisance.points or nuisance.arm)
    if _shared.get() is None or nuisance.learner != "treatment" or not plain or rows.partitioned:
        return ""
    sample = rows.held
    request = (nuisance.name, nuisance.stage, nuisance.classes, type(nuisance.shape).__name__)
    response = (nuisance.response(sample), nuisance.where and nuisance.where(sample))
    levels = None if sample.levels is None else sample.levels.codes
    return joblib.hash([request, response, sample.x.values, levels, sample.weight, sample.cluster, sample.fold])
