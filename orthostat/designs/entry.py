"""Make a design's options and its function into a public entry point."""

import inspect
import textwrap
from collections.abc import Callable
from dataclasses import MISSING
from functools import wraps
from typing import Any, NamedTuple, ParamSpec, TypeVar, cast

from orthostat.options import Call, Option

P = ParamSpec("P")
C = TypeVar("C", bound=Call)
R = TypeVar("R")


class EntryPoint(NamedTuple):
    function: Callable[..., Any]
    call: type[Call]


# The command line has a subcommand for each of these that a formula and a file can serve.
ENTRY_POINTS: dict[str, EntryPoint] = {}


def _parameter(option: Option) -> inspect.Parameter:
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD if option.positional else inspect.Parameter.KEYWORD_ONLY
    default = inspect.Parameter.empty if option.default is MISSING else option.default
    return inspect.Parameter(option.name, kind, default=default, annotation=option.kind)


def _docstring(function: Callable[..., Any], options: list[Option]) -> str:
    lines = [
        textwrap.fill(f"{option.name}: {option.description}", 112, initial_indent=" " * 4, subsequent_indent=" " * 8)
        for option in options
    ]
    return "\n".join([inspect.getdoc(function) or "", "", "Args:", *lines])


def entry_point(declared: Callable[P, C]) -> Callable[[Callable[[C], R]], Callable[P, R]]:
    """The function then takes the fields of the `Call` class as its arguments, and runs on the cores asked for."""

    def decorate(estimate: Callable[[C], R]) -> Callable[P, R]:
        call_class = cast(type[Call], declared)
        call_class.function = estimate.__name__
        # So that Python's own message for an unknown keyword names the function.
        call_class.__init__.__qualname__ = estimate.__name__

        @wraps(estimate)
        def run(*arguments: P.args, **keywords: P.kwargs) -> R:
            from orthostat.data.outcomes import split_outcomes
            from orthostat.designs.outcomes import fit_each
            from orthostat.parallel import cores

            call = declared(*arguments, **keywords)
            with cores(call.n_jobs):
                if call.several_outcomes and len(split_outcomes(call.formula)[0]) > 1:
                    return cast(R, fit_each(call, cast(Any, estimate)))
                return estimate(call)

        options = call_class.options()
        returns = estimate.__annotations__["return"]
        vars(run)["__signature__"] = inspect.Signature(list(map(_parameter, options)), return_annotation=returns)
        run.__annotations__ = {option.name: option.kind for option in options} | {"return": returns}
        run.__doc__ = _docstring(estimate, options)
        ENTRY_POINTS[estimate.__name__] = EntryPoint(run, call_class)
        return run

    return decorate
