"""The weights that a fixed-effects regression gives the treated rows' effects (de Chaisemartin and D'Haultfoeuille).

The coefficient on T is the sum over treated rows of weight times effect. The weights add to 1, and are in proportion
to what the rest of the regression leaves of T. Where that is negative, a larger effect makes the estimate smaller.
"""

import json
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
from formulaic.parser.types import Term

from orthostat.core.rows import TINY, Array
from orthostat.data.dataset import Dataset
from orthostat.data.encoder import Encoder
from orthostat.data.formula import Part
from orthostat.data.roles import Roles
from orthostat.data.sample import Sample
from orthostat.designs.fixed_effects.panel import Factor, Panel, adoption_dates
from orthostat.designs.fixed_effects.regression import Model
from orthostat.diagnostics.checks import Check
from orthostat.errors import OrthostatError
from orthostat.numerics.absorption import Absorber

# Beyond this total, negative weights are taken to matter.
MATTERS = 0.05
# A dose that is zero in more than this share of the rows has an untreated state.
UNTREATED_SHARE = 0.05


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


def has_untreated(dataset: Dataset) -> bool:
    """Whether rows are plainly treated or not: there are arms, or the dose is often zero and never less."""
    dose = dataset.rows.held.t
    return bool(dataset.arms or (dose.min() == 0 and np.mean(dose == 0) > UNTREATED_SHARE))


def _dates(unit: Factor, time: Factor, treated: Array) -> Array | None:
    """Each unit's adoption date, if treatment stays on once begun."""
    dates = adoption_dates(unit.codes, time.codes, treated)
    if dates is None and pd.api.types.is_string_dtype(time.levels):
        # Labels such as "March" do not sort into their order, but ever more units are treated along it.
        shares = np.bincount(time.codes, treated) / np.bincount(time.codes)
        return adoption_dates(unit.codes, shares[time.codes], treated)
    return dates


def _written(part: Part, terms: Iterable[Term]) -> str:
    quoted = [name if name.isidentifier() else f"`{name}`" for name in part.columns]
    return " + ".join(map(replace(part, columns=quoted).spelled, terms)) or "1"


def _did_formula(roles: Roles, treatment: str, own: set[str]) -> str:
    """Without the terms in the unit or the time, whose effects `did` has of itself."""
    parts = [treatment]
    for part in (roles.modifiers, roles.controls):
        parts.append(_written(part, [term for term in part.terms if own.isdisjoint(part.aliases(term).values())]))
    while parts[-1] == "1":
        parts.pop()
    return f"{_written(roles.outcome, roles.outcome.terms)} ~ {' | '.join(parts)}"


def _did_call(encoder: Encoder, unit: Factor, time: Factor, repeal: bool = False) -> str:
    """As code. For a `repeal`, what is adopted is the treatment's end."""
    roles = encoder.roles
    assert roles.treatment is not None and encoder.treatment is not None
    treatment = _written(roles.treatment, roles.treatment.terms)
    arms = encoder.treatment.arms
    baseline = roles.baseline
    if arms is None:
        treatment = f"I({treatment} > 0)"
    elif repeal:
        baseline = arms.tolist()[1]

    is_panel = len(unit.crossed(time).levels) == len(unit.codes)
    keywords = {"unit" if is_panel else "group": unit.name, "time": time.name}
    clusters = roles.cluster or [name for name in encoder.clusters.levels if name != unit.name]
    keywords |= {"weights": " + ".join(roles.weights), "cluster": " + ".join(clusters)}
    written = [f"{keyword}={json.dumps(value, ensure_ascii=False)}" for keyword, value in keywords.items() if value]
    written += [] if baseline is None else [f"baseline={baseline!r}"]
    combined = [own for own in (unit, time) if len(own.columns) > 1]
    made = ", ".join(f"{own.name!r}: data.groupby({list(own.columns)}).ngroup()" for own in combined)
    data = f"data.assign(**{{{made}}})" if combined else "data"
    formula = json.dumps(_did_formula(roles, treatment, {*unit.columns, *time.columns}), ensure_ascii=False)
    is_text = pd.api.types.is_string_dtype(time.levels)
    caveat = f", with {time.name!r} as numbers, dates or an ordered category" if is_text else ""
    return f"orthostat.did({formula}, {data}, {', '.join(written)}){caveat}"


def require_treated_units(encoder: Encoder, sample: Sample, panel: Panel) -> None:
    """One treated cluster gives no standard error, but `did` can take one from the untreated."""
    if encoder.treatment is None or encoder.treatment.count != 2 or sample.unit[sample.t == 1].std():
        return
    if panel.unit is not None and panel.time is not None and _dates(panel.unit, panel.time, sample.t == 1) is not None:
        raise OrthostatError(
            f"Only one level of {next(iter(encoder.clusters.levels))!r} is ever treated, so clustered errors would be "
            f"far too small. This takes the spread from the untreated: {_did_call(encoder, panel.unit, panel.time)}"
        )


def refuse_staggered(dataset: Dataset, panel: Panel) -> None:
    """With staggered adoption, the regression uses units that are already treated as controls for later ones."""
    if dataset.arms > 2 or not has_untreated(dataset) or panel.unit is None or panel.time is None:
        return
    sample = dataset.rows.held
    # A repeal is the adoption of its opposite.
    for repeal in (False, True) if dataset.arms else (False,):
        dose = 1.0 - sample.t if repeal else 1.0 * sample.t
        dates = _dates(panel.unit, panel.time, dose > 0)
        if dates is None:
            continue
        if len(np.unique(dates[np.isfinite(dates)])) < 2:
            # With labels for periods, one date read backwards would look like a staggered repeal.
            return
        two_way = Absorber([panel.unit.codes, panel.time.codes], sample.weight).within(dose[None])
        total = negative_weight(two_way, dose[None], sample.weight)
        if total > MATTERS:
            change = "ends at different dates and stays off" if repeal else "begins at different dates and stays on"
            raise OrthostatError(
                f"{dataset.treatment.name!r} {change}, so fixed effects would compare units that have just changed "
                f"with those that did so earlier. Their rows would get negative weights that add to {total:.2f} in "
                "size, and an effect that changes over time could come out with the wrong sign. "
                f"Use {_did_call(dataset.encoder, panel.unit, panel.time, repeal)}. "
                "For the plain regression, use `regress` with `absorb`."
            )
