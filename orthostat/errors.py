"""The package's one error and one warning."""

import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches

_quiet: ContextVar[bool] = ContextVar("quiet", default=False)
_heard: ContextVar[list[str] | None] = ContextVar("heard", default=None)


class OrthostatError(ValueError):
    """A problem with the input. The message names the cause and the cure."""


class OrthostatWarning(UserWarning):
    """A caution about a result that was computed."""


@contextmanager
def quietly(quiet: bool = True) -> Iterator[None]:
    """Silence `warn` for the enclosed work alone. A warning filter would silence other threads too."""
    token = _quiet.set(quiet)
    try:
        yield
    finally:
        _quiet.reset(token)


def is_quiet() -> bool:
    return _quiet.get()


@contextmanager
def overheard() -> Iterator[list[str]]:
    """Collect the enclosed work's warnings instead, for a caller that has something to add to them."""
    messages: list[str] = []
    token = _heard.set(messages)
    try:
        yield messages
    finally:
        _heard.reset(token)


def warn(message: str) -> None:
    """Warn, pointing at the first caller outside the package."""
    if is_quiet():
        return
    if (heard := _heard.get()) is not None:
        heard.append(message)
        return
    frame = sys._getframe()
    level = 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "orthostat":
        frame = frame.f_back
        level += 1
    warnings.warn(message, OrthostatWarning, stacklevel=level)


def listing(values: Iterable[object], most: int = 6) -> str:
    """Quote a few values for a message."""
    shown = [repr(value) if isinstance(value, str) else str(value) for value in values]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")


def suggestion(name: object, known: Iterable[object]) -> str:
    """A sentence offering the names nearest to a misspelt one."""
    names = {str(candidate).lower(): str(candidate) for candidate in known}
    nearest = [names[match] for match in get_close_matches(str(name).lower(), names, cutoff=0.5)]
    return f"Did you mean {listing(nearest)}?" if nearest else f"The choices are {listing(names.values(), 12)}."


def require_choice(keyword: str, value: object, choices: Iterable[str]) -> None:
    choices = list(choices)
    if not isinstance(value, str) or value not in choices:
        shown = repr(value) if isinstance(value, str | int | float | None) else f"a {type(value).__name__}"
        raise OrthostatError(f"{keyword}={shown} is not known. Choose from {listing(choices, 20)}.")


def require_count(keyword: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value.__index__() < least:
        raise OrthostatError(f"{keyword}={value!r} must be a whole number, {least} or more.")
