"""Which column plays which role, and which rows can be used."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd

from orthostat.core.rows import Array
from orthostat.data.columns import Variable, is_missing, require_columns
from orthostat.data.formula import Part, parse, require_separate
from orthostat.errors import OrthostatError, require_choice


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


@dataclass(frozen=True)
class Roles:
    """`extras` are further numeric columns that a loss needs, such as costs."""

    formula: str
    outcome: Part
    treatment: Part | None
    modifiers: Part
    controls: Part
    cluster: tuple[str, ...] = ()
    weights: tuple[str, ...] = ()
    instruments: tuple[str, ...] = ()
    absorb: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    missing: str = "drop"
    baseline: Any = None
    propensity: Any = field(default=None, repr=False)

    @classmethod
    def read(
        cls,
        formula: str,
        frame: pd.DataFrame,
        scope: Mapping[str, Any],
        *,
        treatment: str = "required",
        cluster: Any = None,
        weights: Any = None,
        instrument: Any = None,
        absorb: Any = None,
        extras: Sequence[str] = (),
        reserved: Sequence[str] = (),
        missing: str = "drop",
        baseline: Any = None,
        propensity: Any = None,
    ) -> Self:
        """`treatment` says whether the formula's first part is one: "required", "optional" or "absent".

        A dot leaves out the columns that keywords name, and the `reserved` ones.
        """
        require_choice("missing", missing, ("drop", "keep", "raise", *(["model"] if treatment == "absent" else [])))
        known = propensity.values() if isinstance(propensity, Mapping) else [propensity]
        named = {
            "cluster": _names("cluster", cluster, frame),
            "weights": _names("weights", weights, frame),
            "instruments": _names("instrument", instrument, frame),
            "absorb": _names("absorb", absorb, frame),
            "extras": _names("propensity", [entry for entry in known if isinstance(entry, str)], frame) + tuple(extras),
        }
        require_columns(frame, extras, "The call")
        if len(named["cluster"]) > 2 or len(named["weights"]) > 1:
            raise OrthostatError("`cluster` takes one or two columns, and `weights` takes one.")
        outcome, *parts = parse(
            formula, list(frame.columns), {n for names in (*named.values(), reserved) for n in names}, scope
        )
        treated = None if treatment == "absent" else parts.pop(0)
        if treated and not treated.terms and treatment == "optional":
            treated = None
        if len(parts) > 2:
            grammar = "Y ~ X | W" if treatment == "absent" else "Y ~ T | modifiers | controls"
            raise OrthostatError(f"The formula has too many parts. The most is `{grammar}`.")
        modifiers, controls = (parts + [outcome.keeping([])] * 2)[:2]
        controls = controls.keeping([term for term in controls.terms if term not in modifiers.terms])
        roles = cls(
            formula,
            outcome,
            treated,
            modifiers,
            controls,
            **named,
            missing=missing,
            baseline=baseline,
            propensity=propensity,
        )
        require_columns(frame, roles.columns, "The formula")
        roles._require_one_role_each()
        return roles

    def _require_one_role_each(self) -> None:
        treatment = self.treatment.variables if self.treatment else []
        exclusive = [("the outcome", self.outcome.variables), ("the treatment", treatment)]
        exclusive += [("an instrument", [name]) for name in self.instruments]
        others = [("a covariate", self.covariates), ("absorbed", self.absorb), ("the cluster", self.cluster)]
        for i, (role, names) in enumerate(exclusive):
            for other_role, other_names in [*exclusive[i + 1 :], *others]:
                require_separate(role, names, other_role, other_names)

    @property
    def covariates(self) -> list[str]:
        return list(dict.fromkeys(self.modifiers.variables + self.controls.variables))

    @property
    def essential(self) -> list[str]:
        treatment = self.treatment.variables if self.treatment else []
        named = [*self.cluster, *self.weights, *self.instruments, *self.absorb, *self.extras]
        return list(dict.fromkeys([*self.outcome.variables, *treatment, *named]))

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(self.essential + self.covariates))

    def usable(self, frame: pd.DataFrame) -> tuple[Array, pd.Series]:
        """One mask of the rows to use, and the rows lost to each column and in all. Zero weights count nowhere."""
        live = np.ones(len(frame), bool)
        for name in self.weights:
            weight = numbers(frame, name, "weight")
            if count := (weight < 0).sum():
                raise OrthostatError(
                    f"The weight {name!r} is negative in {count:,} rows. Weights must be zero or more."
                )
            live = weight != 0
        needed = self.essential if self.missing == "keep" else self.columns
        needed = [name for name in needed if self.missing != "model" or name not in self.outcome.variables]
        usable, lost = live.copy(), {}
        for name in needed:
            gaps = is_missing(frame[name]) & live
            usable &= ~gaps
            lost[name] = np.count_nonzero(gaps)
        return usable, pd.Series([*lost.values(), np.count_nonzero(live & ~usable)], [*lost, ""])
