"""What holds for every design. A design joins by adding a line to CASES, which names a `Case` in tests/simulators."""

import pkgutil

import pytest

from orthostat import OrthostatError

CASES = [
    "unconfounded:TWO_ARMS",
    "unconfounded:THREE_ARMS",
    "trial:CLUSTERS_IN_BLOCKS",
    "dose:PARTIALLY_LINEAR",
    "instrument:COMPLIERS",
    "instrument:PARTIALLY_LINEAR",
    "instrument:EXAMINERS",
    "fixed_effects:TWO_WAY",
    "fixed_effects:REGRESSION",
    "did:ONE_DATE",
    "did:STAGGERED",
    "did:CROSS_SECTIONS",
    "policy:TREE",
    "regression:LEAST_SQUARES",
    "regression:MISSING_OUTCOMES",
    "custom:RESIDUAL_LOSS",
    "entry_game:TWO_PLAYERS",
]


def load(name):
    return pkgutil.resolve_name(f"tests.simulators.{name}")


@pytest.fixture
def cases():
    return [load(name) for name in CASES]


# A case's checks share its fits, so they run in one process.
@pytest.fixture(params=[pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in CASES])
def case(request):
    case = load(request.param)
    for check, reason in case.faults.items():
        if check in request.node.name:
            request.applymarker(pytest.mark.xfail(reason=reason, raises=(AssertionError, OrthostatError)))
    return case
