"""Several outcomes in one call. A design joins by setting `several_outcomes` on its `Call`."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from orthostat.data.formula import caller_scope
from orthostat.data.outcomes import single_formulas
from orthostat.designs.steps import deferring, outline, read_roles
from orthostat.fitting.sharing import sharing
from orthostat.options import Call
from orthostat.results.effects import EffectResult
from orthostat.results.outcomes import Outcomes, for_each

C = TypeVar("C", bound=Call)


def fit_each(call: C, estimate: Callable[[C], EffectResult]) -> Outcomes:
    """Each outcome gets the very fit that it would get alone. Those with the same rows share the treatment's models."""
    formulas = single_formulas(call.formula, list(outline(call).columns), caller_scope())
    calls = {outcome: replace(call, formula=formula) for outcome, formula in formulas.items()}
    # A slip in the last outcome should not wait for the others' fits.
    for alone in calls.values():
        read_roles(alone)

    first = next(iter(calls.values()))

    def fit(alone: C) -> EffectResult:
        # The first fit shows whether the target suits the design. Averages need no target, so the others' can wait.
        with deferring(alone is not first):
            return estimate(alone)

    with sharing():
        return Outcomes(for_each(calls, fit), str(call))
