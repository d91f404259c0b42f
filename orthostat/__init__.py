"""Treatment effects, policies and regressions by orthogonal statistical learning.

Names load on first use, so that the command line starts at once.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from orthostat.errors import OrthostatError, OrthostatWarning

if TYPE_CHECKING:
    from orthostat import targets
    from orthostat.api import cate, check_orthogonality, debias, did, entry_game, learn, policy, regress, table
    from orthostat.designs.custom.written import Mean
    from orthostat.designs.custom.written import PointwiseLoss as Loss
    from orthostat.simulation import simulate

__all__ = [
    "Loss", "Mean", "OrthostatError", "OrthostatWarning", "cate", "check_orthogonality", "debias", "did",
    "entry_game", "learn", "policy", "regress", "simulate", "table", "targets",
]  # fmt: skip
_HOMES = {
    "Loss": ("designs.custom.written", "PointwiseLoss"),
    "Mean": ("designs.custom.written", "Mean"),
    "simulate": ("simulation", "simulate"),
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in __all__:
        raise AttributeError(f"module 'orthostat' has no attribute {name!r}")
    if name == "targets":
        return import_module("orthostat.targets")
    module, attribute = _HOMES.get(name, ("api", name))
    return getattr(import_module(f"orthostat.{module}"), attribute)


def __dir__() -> list[str]:
    return __all__
