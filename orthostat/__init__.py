"""Treatment effects, policies and regressions by orthogonal statistical learning.

Nothing heavy loads until it is used, so that the command line starts at once.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from orthostat.designs.cate import cate as cate
from orthostat.designs.custom import check_orthogonality as check_orthogonality
from orthostat.designs.custom import debias as debias
from orthostat.designs.custom import learn as learn
from orthostat.designs.did import did as did
from orthostat.designs.entry import ENTRY_POINTS
from orthostat.designs.entry_game import entry_game as entry_game
from orthostat.designs.policy import policy as policy
from orthostat.designs.regression import regress as regress
from orthostat.errors import OrthostatError as OrthostatError
from orthostat.errors import OrthostatWarning as OrthostatWarning

if TYPE_CHECKING:
    from orthostat import targets as targets
    from orthostat.designs.custom.written import Mean as Mean
    from orthostat.designs.custom.written import PointwiseLoss as Loss  # noqa: F401
    from orthostat.report.tables import table as table
    from orthostat.simulation import simulate as simulate

_ON_FIRST_USE = {
    "Loss": ("designs.custom.written", "PointwiseLoss"),
    "Mean": ("designs.custom.written", "Mean"),
    "simulate": ("simulation", "simulate"),
    "table": ("report.tables", "table"),
}
__all__ = ["OrthostatError", "OrthostatWarning", "check_orthogonality", "debias", "targets"]
__all__ += [*ENTRY_POINTS, *_ON_FIRST_USE]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name == "targets":
        return import_module("orthostat.targets")
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module 'orthostat' has no attribute {name!r}")
    module, attribute = _ON_FIRST_USE[name]
    return getattr(import_module(f"orthostat.{module}"), attribute)


def __dir__() -> list[str]:
    return __all__
