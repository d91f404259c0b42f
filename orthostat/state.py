"""Change settings of the whole process for a while, in a way that survives threads.

A context that saves and restores is wrong when threads overlap: the second in saves what the first has set and, if it
leaves last, puts that back for good.
"""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from threading import Lock
from typing import Literal


class SharedContext:
    """One context for all threads: the first in opens it, and the last out closes it. Make each one once, at import."""

    def __init__(self, open_context: Callable[[], AbstractContextManager]) -> None:
        self._open_context = open_context
        self._stack = ExitStack()
        self._lock = Lock()
        self._users = 0

    def __enter__(self) -> None:
        with self._lock:
            if self._users == 0:
                self._stack.enter_context(self._open_context())
            self._users += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._stack.close()


# pandas and scikit-learn save and restore the filters too, in whichever thread calls them.
restoring_filters = SharedContext(warnings.catch_warnings)


def warning_filter(action: Literal["ignore", "error"], category: type[Warning], message: str = "") -> SharedContext:
    """A context that applies this filter to another library's warnings. For our own, see `errors.quietly`."""
    pattern = re.compile(message, re.IGNORECASE) if message else None
    entry = (action, pattern, category, None, 0)

    @contextmanager
    def filtered() -> Iterator[None]:
        with restoring_filters:
            warnings.filterwarnings(action, message, category)
            try:
                yield
            finally:
                # Restoring the whole list here would undo the filters that other threads have added since.
                with suppress(ValueError):
                    warnings.filters.remove(entry)  # type: ignore[attr-defined]

    return SharedContext(filtered)
