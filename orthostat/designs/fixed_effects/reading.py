"""The rows of a fit with `absorb`: less singletons, with their fixed effects and their default clusters."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from math import prod

import numpy as np
import pandas as pd
from formulaic.parser.types import Term

from orthostat.core.rows import Array, Rows
from orthostat.data.absorb import Absorbed, Effect, is_nested
from orthostat.data.clusters import FEWEST_CLUSTERS, Clusters
from orthostat.data.columns import holds_numbers
from orthostat.data.dataset import FEWEST_ROWS, Dataset, account_for, assemble
from orthostat.data.encoder import MANY_LEVELS, Encoder
from orthostat.data.matrix import COLUMN_OR_FACTOR
from orthostat.data.roles import Roles, numbers
from orthostat.data.sample import Clustering, Sample, Source
from orthostat.designs.fixed_effects.assignment import assigner
from orthostat.designs.fixed_effects.panel import Factor, Panel, says_time
from orthostat.designs.fixed_effects.weights import require_treated_units
from orthostat.errors import OrthostatError, listing, warn
from orthostat.numerics.absorption import level_basis

# A regression's default clusters heed its first so many terms.
MOST_TERMS = 20
Factors = dict[tuple[str, ...], Factor]


def _as_effect(term: Term, roles: Roles, frame: pd.DataFrame) -> Effect | None:
    """A control that is one more fixed effect: it has many levels, or is a slope for each level of an absorbed one."""
    factors = []
    slopes = []
    for piece in term.factors:
        match = COLUMN_OR_FACTOR.fullmatch(piece.expr)
        if not match:
            return None
        name = roles.controls.spelled(match["alias"])
        if not match["wrapper"] and holds_numbers(frame[name]):
            slopes.append(name)
        else:
            factors.append(name)
    if not factors or len(slopes) > 1:
        return None
    already_absorbed = any(set(factors) == set(effect.factors) for effect in roles.effects)
    if (slopes and already_absorbed) or prod(frame[name].nunique() for name in factors) >= MANY_LEVELS:
        return Effect(tuple(factors), tuple(slopes))
    return None


def _with_absorbed_controls(roles: Roles, frame: pd.DataFrame) -> Roles:
    effects = {term: _as_effect(term, roles, frame) for term in roles.controls.terms}
    left = roles.controls.keeping([term for term, effect in effects.items() if effect is None])
    return replace(
        roles, controls=left, effects=tuple(dict.fromkeys([*roles.effects, *filter(None, effects.values())]))
    )


def _factors(effects: Sequence[Effect], frame: pd.DataFrame) -> Factors:
    """Each column of the effects, and each combination that they name."""
    names = dict.fromkeys(name for effect in effects for name in effect.columns)
    factors: Factors = {(name,): Factor.of(name, frame[name]) for name in names}
    for effect in effects:
        factors[effect.factors] = reduce(Factor.crossed, [factors[name,] for name in effect.factors])
    return factors


def _absorbed(effects: Sequence[Effect], factors: Mapping[tuple[str, ...], Factor], frame: pd.DataFrame) -> Absorbed:
    """With equal weights. Terms with the same factors, such as `state + state[year]`, become one."""
    merged = {frozenset(effect.factors): factors[effect.factors] for effect in effects}
    owner_of = {columns: position for position, columns in enumerate(merged)}
    sloped = dict.fromkeys((owner_of[frozenset(effect.factors)], name) for effect in effects for name in effect.slopes)
    slopes = np.array([numbers(frame, name, "absorbed slope") for _, name in sloped]).reshape(-1, len(frame))
    codes = np.array([factor.codes for factor in merged.values()])
    return Absorbed(np.ones(len(frame)), codes.T, slopes.T, tuple(owner for owner, _ in sloped))


def _fitted_exactly(absorbed: Absorbed) -> Array:
    """Which rows are in a level that has as many effects as rows."""
    exact = np.zeros(len(absorbed), bool)
    for factor, codes in enumerate(absorbed.codes.T):
        rows = np.bincount(codes)
        effects = np.ones(len(rows))
        if slopes := absorbed.slopes_of(factor):
            for values in level_basis(codes, absorbed.weight, slopes)[1:]:
                effects += np.bincount(codes, values != 0) > 0
        exact |= (rows <= effects)[codes]
    return exact


def _singletons(absorbed: Absorbed) -> Array:
    """Dropping one can leave another alone in its level, so this repeats until none is left."""
    alone = exact = _fitted_exactly(absorbed)
    while exact.any() and not alone.all():
        left = np.flatnonzero(~alone)
        exact = _fitted_exactly(absorbed[left])
        alone[left[exact]] = True
    return alone


def _count_singletons(roles: Roles, alone: Array) -> str:
    """Warn of them, and describe them."""
    absorbed = listing(map(str, roles.effects))
    if (~alone).sum() < FEWEST_ROWS:
        raise OrthostatError(
            f"The fixed effects of {absorbed} fit {alone.sum():,} of the {len(alone):,} rows exactly, which leaves "
            "nothing to compare. Absorb fewer factors, or coarser ones."
        )
    description = f"{alone.sum():,} singleton{'s' * int(alone.sum() > 1)} (fitted exactly by the fixed effects)"
    warn(f"Dropped {description}.")
    return description


def _possible_times(roles: Roles, frame: pd.DataFrame) -> list[Factor]:
    """The covariates that are declared factors or named as time is, and are never missing."""
    declared = roles.controls.declared_factors | roles.modifiers.declared_factors
    names = [name for name in roles.covariates if name in declared or says_time(name, frame[name].iloc[:1])]
    return [Factor.of(name, frame[name]) for name in names if frame[name].notna().all()]


def _assigned(roles: Roles, sample: Sample) -> list[Array]:
    """The treatment and any instruments; in a regression, the terms."""
    if not roles.treatment:
        return list(sample.x.values[:MOST_TERMS]) or [sample.y]
    columns = [sample.frame[name] for name in roles.others.get("instrument", ())]
    return [sample.t, *(pd.factorize(column, sort=True)[0] for column in columns)]


def _clustered(sample: Sample, encoder: Encoder, unit: Factor) -> Sample:
    encoder.clusters = Clusters(replace(encoder.roles, cluster=(unit.name,)), sample.frame, [unit.levels], len(sample))
    return replace(sample, clustering=Clustering(unit.codes[:, None], tuple(encoder.clusters.levels.values())))


def _clustered_by_default(sample: Sample, encoder: Encoder, panel: Panel) -> Sample:
    """By the panel's unit, unless another column plainly is where the treatment was assigned."""
    assert panel.unit is not None
    roles = encoder.roles
    # A regression's terms are settled by the columns that they are made from.
    others = sample.frame.drop(columns=roles.essential if roles.treatment else roles.columns)
    found = None if panel.time is None else assigner(others, panel.unit, panel.time, panel.assigned)
    if found is not None and found.plain:
        return _clustered(sample, encoder, found.group)
    clustered = _clustered(sample, encoder, panel.unit)
    encoder.clusters.coarser = None if found is None else found.group.name
    return clustered


def _in_time(sample: Sample, panel: Panel) -> Sample:
    """With each row's unit and period."""
    assert sample.absorbed is not None
    unit = None if panel.individual is None else panel.individual.codes
    period = None if panel.period is None else panel.period.codes
    return replace(sample, absorbed=replace(sample.absorbed, unit=unit, period=period))


def read_panel(asked: Roles, frame: pd.DataFrame, cluster_by_unit: bool) -> tuple[Dataset, Panel]:
    """The dataset, and the parts that its absorbed columns play."""
    roles = _with_absorbed_controls(asked, frame) if asked.treatment else asked
    usable, lost = roles.usable(frame)
    dropped = [account_for(lost, int(usable.sum()), roles.missing)]
    rows = frame if usable.all() else frame.loc[usable, roles.columns]
    factors = _factors(roles.effects, rows)
    absorbed = _absorbed(roles.effects, factors, rows)

    alone = _singletons(absorbed)
    if alone.any():
        dropped.append(_count_singletons(roles, alone))
        usable[usable] = ~alone
        rows = rows.loc[~alone, roles.columns]
        factors = _factors(roles.effects, rows)
        absorbed = _absorbed(roles.effects, factors, rows)

    encoder = Encoder(roles, rows)
    sample = encoder.encode(Source(frame), usable)
    sample = replace(sample, absorbed=replace(absorbed, weight=sample.weight))
    panel = Panel(asked.effects, factors, _possible_times(asked, rows), _assigned(roles, sample), sample)
    sample = _in_time(sample, panel)
    if cluster_by_unit and panel.unit is not None and len(panel.unit.levels) >= FEWEST_CLUSTERS:
        sample = _clustered_by_default(sample, encoder, panel)
    if sample.clustering is not None:
        require_treated_units(encoder, sample, panel)
    dataset = assemble(encoder, Rows(sample), " and ".join(filter(None, dropped)))
    if any(is_nested(codes, sample.y) for codes in absorbed.codes.T):
        raise OrthostatError(
            f"The outcome {roles.outcome.label!r} does not vary within {listing(map(str, roles.effects))}, "
            "so the fixed effects leave nothing to explain."
        )
    return dataset, panel
