"""The steps that every design takes: read the data, run the pipeline, and speak up at once."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import pandas as pd

from orthostat.data.columns import as_frame, is_partitioned
from orthostat.data.dataset import Dataset, build
from orthostat.data.formula import caller_scope
from orthostat.data.roles import Roles
from orthostat.errors import warn
from orthostat.fitting.loss import Loss
from orthostat.fitting.pipeline import Estimation, run
from orthostat.inference.overlap import default_population, lack_of_support
from orthostat.options import Call
from orthostat.targets.aggregates import resolve

_deferred: ContextVar[bool] = ContextVar("deferred", default=False)


def outline(call: Call) -> pd.DataFrame:
    """The data, or a Dask DataFrame's columns with no rows."""
    data: Any = call.data
    return as_frame(data._meta if call.distributable and is_partitioned(data) else data)


def read_roles(call: Call, **own: Any) -> tuple[Roles, pd.DataFrame]:
    """The roles, with the design's `own` keywords for `Roles.read`; and the data, or a Dask DataFrame's outline."""
    frame = outline(call)
    reserved = [*own.pop("reserved", ()), *([call.folds] if isinstance(call.folds, str) else [])]
    return Roles.read(call.formula, frame, caller_scope(), reserved=reserved, **call.role_keywords() | own), frame


def read_dataset(call: Call, **own: Any) -> Dataset:
    return build(*read_roles(call, **own))


def cross_fit(call: Call, dataset: Dataset, loss: Loss) -> Estimation:
    return run(dataset, loss, resolve(call.target), call.settings)


@contextmanager
def deferring(deferred: bool) -> Iterator[None]:
    """Let the enclosed fit leave its target until that is first needed."""
    token = _deferred.set(deferred)
    try:
        yield
    finally:
        _deferred.reset(token)


def finished(fit: Estimation) -> Estimation:
    """Fit the target now, so that errors and cautions come from the call itself."""
    if not _deferred.get():
        _ = fit.predictor
    if caution := lack_of_support(fit, default_population(fit)):
        warn(caution)
    return fit
