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
from orthostat.designs.steps import read_roles
from orthostat.designs.unconfounded import result as unconfounded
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
        "two-way `cluster`": len(roles.cluster) > 1,
        "`folds` as a list of labels": np.ndim(call.folds),  # type: ignore[arg-type]
    }
    if names := [name for name, asked in refused.items() if asked]:
        raise OrthostatError(
            f"{' and '.join(names)} cannot be used with a Dask DataFrame. Fit a sample in memory instead."
        )
    from orthostat.data import partitions

    return partitions.build(roles, call.data)


def estimate(call: CateCall) -> EffectResult:
    roles, frame = read_roles(call, absorb=call.absorb, others={"instrument": call.instrument})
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

    if instruments:
        return instrument.estimate(call, dataset, instruments)
    if dataset.arms:
        return unconfounded.estimate(call, dataset, call.loss)
    return dose.estimate(call, dataset, call.loss)
