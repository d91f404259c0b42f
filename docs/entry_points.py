"""For the API page: an entry point's signature and docstring are put together only when it is imported."""

import inspect
from typing import Any

import griffe

from orthostat.designs.entry import ENTRY_POINTS


class EntryPoints(griffe.Extension):
    def on_function_instance(self, *, func: griffe.Function, **_: Any) -> None:
        if not any(decorator.callable_path.endswith("entry_point") for decorator in func.decorators):
            return
        function = ENTRY_POINTS[func.name].function
        func.docstring.value = function.__doc__
        func.parameters = griffe.Parameters(
            *(
                griffe.Parameter(
                    name,
                    kind=griffe.ParameterKind[parameter.kind.name.lower()],
                    default=None if parameter.default is parameter.empty else repr(parameter.default),
                    annotation=inspect.formatannotation(parameter.annotation),
                )
                for name, parameter in inspect.signature(function).parameters.items()
            )
        )
