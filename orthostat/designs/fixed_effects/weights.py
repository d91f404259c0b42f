"""The weights that a fixed-effects regression gives the treated rows' effects (de Chaisemartin and D'Haultfoeuille).

The coefficient on T is the sum over treated rows of weight times effect. The weights add to 1, and are in proportion
to what the rest of the regression leaves of T. Where that is negative, a larger effect makes the estimate smaller.
"""

import numpy as np
import pandas as pd

from orthostat.core.rows import Array
from orthostat.data.dataset import Dataset
from orthostat.data.encoder import Encoder
from orthostat.data.sample import Sample
from orthostat.designs.fixed_effects.panel import Panel, adoption_dates
from orthostat.designs.fixed_effects.regression import Model
from orthostat.diagnostics.checks import Check
from orthostat.errors import OrthostatError
from orthostat.inference.sandwich import TINY
from orthostat.numerics.absorption import Absorber

# Beyond this total, negative weights are taken to matter.
MATTERS = 0.05


def negative_weight(surprises: Array, treatments: Array, weight: Array) -> float:
    """The total of the negative weights, in the arm that has most. The first two are arms by n."""
    weights = surprises * treatments * weight
    return float(np.max(np.maximum(-weights, 0).sum(1) / (weights.sum(1) + TINY)))


def negative_weights_check(model: Model) -> Check:
    total = negative_weight(model.surprises, model.treatments, model.sample.weight)
    message = (
        f"The average gives the treated rows weights that add to 1, of which the negative ones add to {total:.3f} "
        f"in size. Under {MATTERS} is good."
    )
    if total <= MATTERS:
        return Check("negative_weights", total, "ok", message)
    message += (
        " If the effect differs between units or over time, the average can lie outside the range of the effects."
    )
    return Check("negative_weights", total, "warn", message)


def _dates(panel: Panel) -> Array | None:
    """Each unit's adoption date, if treatment stays on once begun."""
    if panel.unit is None or panel.time is None:
        return None
    treated = panel.t > 0
    period = panel.time.codes
    dates = adoption_dates(panel.unit.codes, period, treated)
    if dates is None and pd.api.types.is_string_dtype(panel.time.levels):
        # Labels such as "March" do not sort into their order, but ever more units are treated along it.
        shares = np.bincount(period, treated) / np.bincount(period)
        return adoption_dates(panel.unit.codes, shares[period], treated)
    return dates


def _did_call(encoder: Encoder, panel: Panel) -> str:
    assert panel.unit is not None and panel.time is not None
    roles = encoder.roles
    is_panel = len(panel.unit.crossed(panel.time).levels) == len(panel.t)
    keywords = {"unit" if is_panel else "group": panel.unit.name, "time": panel.time.name}
    if roles.weights:
        keywords["weights"] = roles.weights[0]
    if roles.cluster:
        keywords["cluster"] = " + ".join(roles.cluster)
    quote = "'" if '"' in roles.formula else '"'
    written = ", ".join(f'{keyword}="{value}"' for keyword, value in keywords.items())
    baseline = "" if roles.baseline is None else f", baseline={roles.baseline!r}"
    return f"orthostat.did({quote}{roles.formula}{quote}, data, {written}{baseline})"


def require_treated_units(encoder: Encoder, sample: Sample, panel: Panel) -> None:
    """One treated unit gives no clustered standard error, but `did` can take one from the untreated."""
    if encoder.treatment is None or encoder.treatment.count != 2 or panel.unit is None:
        return
    if np.ptp(panel.unit.codes[sample.t == 1]) == 0 and _dates(panel) is not None:
        raise OrthostatError(
            f"Only one level of {panel.unit.name!r} is ever treated, so clustered errors would be far too small. "
            f"This takes the spread from the untreated instead: {_did_call(encoder, panel)}"
        )


def refuse_staggered(dataset: Dataset, panel: Panel) -> None:
    """With staggered adoption, the regression uses units that are already treated as controls for later ones."""
    dates = _dates(panel) if dataset.arms == 2 else None
    if dates is None or panel.unit is None or panel.time is None or len(np.unique(dates[np.isfinite(dates)])) < 2:
        return
    sample = dataset.rows.held
    treated = sample.t[None] * 1.0
    two_way = Absorber([panel.unit.codes, panel.time.codes], sample.weight).within(treated)
    total = negative_weight(two_way, treated, sample.weight)
    if total > MATTERS:
        raise OrthostatError(
            f"{dataset.treatment.name!r} begins at different dates and then stays on, so fixed effects would compare "
            f"newly treated units with those treated earlier. Treated rows would get negative weights that add to "
            f"{total:.2f} in size, and an effect that changes over time could come out with the wrong sign. "
            f"Use {_did_call(dataset.encoder, panel)}. For the plain regression, use `regress` with `absorb`."
        )
