"""Which column plays which role, and which rows can be used."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from orthostat.core.rows import Array
from orthostat.data.absorb import Effect, parse_effects
from orthostat.data.columns import Variable, is_missing, require_columns
from orthostat.data.formula import Part, parse, require_separate
from orthostat.errors import OrthostatError, require_choice

MISSING = ("drop", "keep", "raise")


def _names(keyword: str, given: Any, frame: pd.DataFrame) -> tuple[str, ...]:
    """Column names from a name, a list, or names joined by `+`."""
    if given is None:
        return ()
    if isinstance(given, str):
        given = [given] if given in frame.columns else [name.strip(" `") for name in given.split("+")]
    names = tuple(given) if isinstance(given, list | tuple) else (given,)
    require_columns(frame, names, f"`{keyword}`")
    return tuple(dict.fromkeys(names))


def numbers(frame: pd.DataFrame, name: str, role: str) -> Array:
    variable = Variable.learn(frame[name], ()) if frame[name].notna().any() else Variable(name, True)
    if not variable.numeric:
        raise OrthostatError(f"The {role} {name!r} must be numeric.")
    values = variable.read(frame[name])[0]
    if count := np.isinf(values).sum():
        raise OrthostatError(f"The {role} {name!r} is infinite in {count:,} rows. Drop those rows.")
    return values


def _right_side(parts: list[Part], treatment: str) -> tuple[Part | None, Part, Part]:
    """The treatment, the modifiers, and the controls that are not modifiers too."""
    empty = parts[0].keeping([])
    treated = None
    if treatment != "absent":
        treated, *parts = parts
        if treatment == "optional" and not treated.terms:
            treated = None
    if len(parts) > 2:
        grammar = "Y ~ X | W" if treatment == "absent" else "Y ~ T | modifiers | controls"
        raise OrthostatError(f"The formula has too many parts. The most is `{grammar}`.")
    modifiers, controls = [*parts, empty, empty][:2]
    return treated, modifiers, controls.keeping([term for term in controls.terms if term not in modifiers.terms])


@dataclass(frozen=True)
class Roles:
    """The formula's parts, and the columns that keywords name.

    Attributes:
        strata: The columns within whose combinations treatment was randomized.
        effects: The fixed effects.
        others: By keyword, the columns with a role that is one design's own. They can have no other.
        extras: Further numeric columns that a loss needs, such as costs and known propensities.
    """

    formula: str
    outcome: Part
    treatment: Part | None
    modifiers: Part
    controls: Part
    cluster: tuple[str, ...] = ()
    weights: tuple[str, ...] = ()
    strata: tuple[str, ...] = ()
    effects: tuple[Effect, ...] = ()
    extras: tuple[str, ...] = ()
    others: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    missing: str = "drop"
    baseline: Any = None
    propensity: Any = field(default=None, repr=False)
    clip: float | None = None

    @classmethod
    def read(
        cls,
        formula: str,
        frame: pd.DataFrame,
        scope: Mapping[str, Any],
        *,
        treatment: Literal["required", "optional", "absent"] = "required",
        cluster: Any = None,
        weights: Any = None,
        strata: Any = None,
        absorb: Any = None,
        others: Mapping[str, Any] | None = None,
        extras: Sequence[str] = (),
        reserved: Sequence[str] = (),
        missing: str = "drop",
        baseline: Any = None,
        propensity: Any = None,
        clip: float | None = None,
    ) -> Self:
        """`treatment` says whether the formula's first part is one.

        A dot leaves out the columns that keywords name, and the `reserved` ones.
        """
        require_choice("missing", missing, (*MISSING, "model") if treatment == "absent" else MISSING)
        known = propensity.values() if isinstance(propensity, Mapping) else [propensity]
        named = {
            "cluster": _names("cluster", cluster, frame),
            "weights": _names("weights", weights, frame),
            "strata": _names("strata", strata, frame),
            "extras": _names("propensity", [entry for entry in known if isinstance(entry, str)], frame) + tuple(extras),
        }
        own = {keyword: _names(keyword, given, frame) for keyword, given in (others or {}).items()}
        effects = parse_effects(absorb, frame.columns)
        absorbed = [name for effect in effects for name in effect.columns]
        require_columns(frame, absorbed, "`absorb`")
        require_columns(frame, extras, "The call")
        if len(named["cluster"]) > 2 or len(named["weights"]) > 1:
            raise OrthostatError("`cluster` takes one or two columns, and `weights` takes one.")

        taken = set(chain(reserved, absorbed, *named.values(), *own.values()))
        outcome, *parts = parse(formula, list(frame.columns), taken, scope)
        outcome.require_one_outcome()
        treated, modifiers, controls = _right_side(parts, treatment)
        roles = cls(
            formula,
            outcome,
            treated,
            modifiers,
            controls,
            **named,
            effects=effects,
            others=own,
            missing=missing,
            baseline=baseline,
            propensity=propensity,
            clip=clip,
        )
        require_columns(frame, roles.columns, "The formula")
        roles._require_one_role_each()
        return roles

    def _require_one_role_each(self) -> None:
        exclusive = [("the outcome", self.outcome.variables), ("the treatment", self.treatment_variables)]
        if self.treatment and len(self.treatment.terms) > 1:
            crossed = [term for term in self.treatment.terms if len(term.factors) == 1]
            exclusive[1:] = [("a treatment", self.treatment.keeping([term]).variables) for term in crossed]
        for role, names in exclusive:
            require_separate(role, names, "the cluster", self.cluster)
        # A design's own column may name the clusters too, as a judge does.
        exclusive += [(f"the {keyword}", [name]) for keyword, names in self.others.items() for name in names]
        shareable = [("a covariate", self.covariates), ("absorbed", self.absorb), ("a stratum", self.strata)]
        for i, (role, names) in enumerate(exclusive):
            for other_role, other_names in [*exclusive[i + 1 :], *shareable]:
                require_separate(role, names, other_role, other_names)

    @property
    def treatment_variables(self) -> list[str]:
        return self.treatment.variables if self.treatment else []

    @property
    def covariates(self) -> list[str]:
        return list(dict.fromkeys(self.modifiers.variables + self.controls.variables))

    @property
    def absorb(self) -> list[str]:
        """The columns that the fixed effects are made from."""
        return list(dict.fromkeys(name for effect in self.effects for name in effect.columns))

    @property
    def adjusted_for(self) -> list[str]:
        return [*self.covariates, *self.absorb, *self.strata]

    @property
    def essential(self) -> list[str]:
        """The columns that no row can do without."""
        named = chain(self.cluster, self.weights, self.strata, *self.others.values(), self.absorb, self.extras)
        return list(dict.fromkeys([*self.outcome.variables, *self.treatment_variables, *named]))

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(self.essential + self.covariates))

    def weighs(self, frame: pd.DataFrame) -> Array:
        """Which rows have a weight other than zero. The rest count nowhere."""
        if not self.weights:
            return np.ones(len(frame), bool)
        (name,) = self.weights
        weight = numbers(frame, name, "weight")
        if count := (weight < 0).sum():
            raise OrthostatError(f"The weight {name!r} is negative in {count:,} rows. Weights must be zero or more.")
        return weight != 0

    def usable(self, frame: pd.DataFrame) -> tuple[Array, pd.Series]:
        """A mask of the rows to use, and the number lost to each column and, last, in all."""
        live = self.weighs(frame)
        needed = self.essential if self.missing == "keep" else self.columns
        if self.missing == "model":
            needed = [name for name in needed if name not in self.outcome.variables]
        usable = live.copy()
        lost = {}
        for name in needed:
            gaps = is_missing(frame[name]) & live
            usable &= ~gaps
            lost[name] = np.count_nonzero(gaps)
        return usable, pd.Series([*lost.values(), np.count_nonzero(live & ~usable)], [*lost, ""])
