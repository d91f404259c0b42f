"""Which design the data and keywords call for."""

import numpy as np

from orthostat.data.columns import is_partitioned
from orthostat.data.dataset import Dataset, build
from orthostat.data.roles import Roles
from orthostat.designs.cate import CateCall
from orthostat.designs.dose import result as dose
from orthostat.designs.fixed_effects import result as fixed_effects
from orthostat.designs.fixed_effects.identifiers import refuse_identifiers
from orthostat.designs.fixed_effects.reading import read_panel
from orthostat.designs.instrument import result as instrument
from orthostat.designs.instrument.reading import Instruments, columns_of
from orthostat.designs.steps import outline, read_roles
from orthostat.designs.trial import result as trial
from orthostat.designs.trial.reading import stratified, without_strata_terms
from orthostat.errors import OrthostatError
from orthostat.results.effects import EffectResult
from orthostat.targets.aggregates import resolve


def _partitioned(call: CateCall, roles: Roles) -> Dataset:
    target = resolve(call.target)
    refused = {
        f"target={target.name!r}": not target.distributable,
        "loss='riesz'": call.loss == "riesz",
        "`instrument`": roles.others["instrument"],
        "`absorb`": roles.absorb,
        "`strata`": roles.strata,
        "two-way `cluster`": len(roles.cluster) > 1,
        "`folds` as a list of labels": np.ndim(call.folds),  # type: ignore[arg-type]
    }
    if names := [name for name, asked in refused.items() if asked]:
        raise OrthostatError(
            f"{' and '.join(names)} cannot be used with a Dask DataFrame. Fit a sample in memory instead."
        )
    from orthostat.data import partitions

    return partitions.build(roles, call.data)


def _stratified_by_instrument(dataset: Dataset, columns: tuple[str, ...]) -> Dataset:
    """In a trial with non-compliance, it is the instrument that was assigned."""
    frame = dataset.rows.held.frame
    assigned = Instruments.read(columns, set(), frame, order_matters=False).arms
    if assigned is None or assigned.arms is None or dataset.arms != 2:
        raise OrthostatError(
            "`strata` needs one binary instrument for a binary treatment. For others, absorb the strata instead."
        )
    return stratified(dataset, assigned.encode(frame), assigned.name, list(map(str, assigned.arms)))


def estimate(call: CateCall) -> EffectResult:
    named, factors = columns_of(call.instrument, outline(call))
    roles, frame = read_roles(call, absorb=call.absorb, strata=call.strata, others={"instrument": named})
    roles = without_strata_terms(roles)
    instruments = roles.others["instrument"]
    if (instruments and call.loss != "auto") or (roles.absorb and call.loss not in ("auto", "r")):
        raise OrthostatError(f"`instrument` and `absorb` have losses of their own. Leave out loss={call.loss!r}.")
    if is_partitioned(call.data):
        dataset = _partitioned(call, roles)
    elif roles.absorb:
        dataset, panel = read_panel(roles, frame, cluster_by_unit=call.cluster is None)
        if not instruments:
            return fixed_effects.estimate(call, dataset, panel)
    else:
        refuse_identifiers(roles, frame)
        dataset = build(roles, frame)

    if instruments and roles.strata:
        dataset = _stratified_by_instrument(dataset, instruments)
    if instruments:
        return instrument.estimate(call, dataset, instruments, factors)
    if dataset.arms or roles.strata:
        return trial.estimate(call, dataset, call.loss)
    return dose.estimate(call, dataset, call.loss)
