"""An entry point's arguments: as settings and roles, and as code that reproduces the call."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from orthostat.data.columns import as_frame, is_partitioned
from orthostat.data.formula import caller_scope
from orthostat.data.roles import Roles
from orthostat.fitting.pipeline import Settings

ROLE_KEYWORDS = ("cluster", "weights", "propensity", "baseline", "instrument", "absorb", "missing")


class Call:
    def __init__(self, function: Callable[..., Any], arguments: Mapping[str, Any]) -> None:
        self.name, self.arguments = function.__name__, dict(arguments)
        self.defaults = {name: parameter.default for name, parameter in inspect.signature(function).parameters.items()}
        self.settings = Settings(**{field.name: arguments[field.name] for field in fields(Settings)})
        data = arguments["data"]
        self.frame = as_frame(data._meta if is_partitioned(data) and self.name == "cate" else data)

    def roles(self, **options: Any) -> Roles:
        given = {name: self.arguments[name] for name in ROLE_KEYWORDS if name in self.arguments}
        reserved = [value for name in ("folds", "unit", "time") if isinstance(value := self.arguments.get(name), str)]
        return Roles.read(self.arguments["formula"], self.frame, caller_scope(), reserved=reserved, **given | options)

    def _shown(self, name: str) -> str:
        """Data, fold labels and written losses appear by name only."""
        value = self.arguments[name]
        bulky = np.ndim(value) > 0 if name == "folds" else name in ("data", "population", "loss")
        return name if bulky and not isinstance(value, str | None) else " ".join(repr(value).split())

    def __str__(self) -> str:
        positional = [
            name for name in self.defaults if name in ("formula", "data") or (name, self.name) == ("loss", "learn")
        ]
        changed = [
            name for name in self.defaults if name not in positional and self._shown(name) != repr(self.defaults[name])
        ]
        keywords = [f"{name}={self._shown(name)}" for name in dict.fromkeys([*changed, "seed"])]
        return f"orthostat.{self.name}({', '.join([*map(self._shown, positional), *keywords])})"
