"""Which loss a design and its keywords call for."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from orthostat.data.dataset import Dataset
from orthostat.data.roles import Roles
from orthostat.designs.dose.losses import Derivative, DoseGrid
from orthostat.designs.fixed_effects.loss import FixedEffects
from orthostat.designs.instrument.losses import Compliers, PartiallyLinear
from orthostat.designs.unconfounded.losses import DoublyRobust, Plugin, Residual, Riesz
from orthostat.errors import OrthostatError, require_choice
from orthostat.fitting.loss import Loss

LOSSES = ("auto", "r", "dr", "riesz", "plugin")


def require_compatible(loss: str, roles: Roles) -> None:
    require_choice("loss", loss, LOSSES)
    if (roles.instruments and loss != "auto") or (roles.absorb and loss not in ("auto", "r")):
        raise OrthostatError(f"`instrument` and `absorb` have losses of their own. Leave out loss={loss!r}.")
    if loss == "riesz" and roles.propensity is not None:
        raise OrthostatError('loss="riesz" learns the weights that `propensity` would give. Leave out one of them.')


def effect_loss(dataset: Dataset, loss: str, flexible: bool) -> Loss:
    if dataset.roles.instruments:
        simple = dataset.arms == 2 and dataset.encoder.instruments.arms and not dataset.roles.absorb
        return Compliers(dataset) if simple else PartiallyLinear(dataset)
    if dataset.roles.absorb:
        return FixedEffects(dataset, flexible)
    if loss == "r" or (loss == "auto" and not dataset.arms):
        return Residual(dataset)
    if not dataset.arms and loss == "dr":
        raise OrthostatError('loss="dr" needs arms. For a dose use "r" or "riesz"; for its values as arms, write C(T).')
    if not dataset.arms:
        return Derivative(dataset, corrected=loss == "riesz")
    if loss in ("auto", "dr"):
        # Weights would change which linear approximation a coefficient describes, so only flexible classes get them.
        return DoublyRobust(dataset, precise=loss == "auto" and flexible)
    return Riesz(dataset) if loss == "riesz" else Plugin(dataset)


def policy_loss(dataset: Dataset, doses: Sequence[float] | None, precise: bool) -> Loss:
    observed, treatment = dataset.rows.held.t, dataset.encoder.treatment
    assert treatment is not None
    if dataset.arms and doses is not None:
        raise OrthostatError("`doses` is for a continuous treatment, and this one has arms.")
    if dataset.arms:
        return DoublyRobust(dataset, precise)
    if treatment.values <= 10:
        raise OrthostatError(
            f"{treatment.name!r} has only {treatment.values} values. Write C({treatment.name}) to choose among them."
        )
    if doses is None:
        decimals = 1 - int(np.floor(np.log10(observed.std())))
        grid = np.unique(np.round(np.quantile(observed, np.linspace(0.1, 0.9, 7)), decimals))
    else:
        grid = pd.unique(np.asarray(doses, float))
    if len(grid) < 2 or (doses is not None and not ((grid >= observed.min()) & (grid <= observed.max())).all()):
        raise OrthostatError(
            f"`doses` needs two or more values from {observed.min():g} to {observed.max():g}, the range in the data."
        )
    return DoseGrid(dataset, grid)
