"""Share out the cores. Each task computes on one thread, so results do not depend on their number."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import TypeVar

import joblib
from joblib.parallel import ThreadingBackend, get_active_backend
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
U = TypeVar("U")

# With fewer rows than this, the built-in classes spend their time in Python.
LIGHT_ROWS = 5000

_budget: ContextVar[int | None] = ContextVar("budget", default=None)
_blas = cache(lambda: ThreadpoolController().select(user_api="blas"))


@contextmanager
def cores(n_jobs: int | None = None) -> Iterator[None]:
    """Let the enclosed work use `n_jobs` cores, all by default. An enclosing limit stays in force."""
    if _budget.get() is not None:
        yield
        return
    token = _budget.set(joblib.effective_n_jobs(n_jobs or -1))
    try:
        with _blas().limit(limits=1):
            yield
    finally:
        _budget.reset(token)


def _run(function: Callable[[T], U], item: T, budget: int) -> U:
    token = _budget.set(budget)
    try:
        return function(item)
    finally:
        _budget.reset(token)


def each(function: Callable[[T], U], items: Iterable[T], *, portable: bool = False, light: bool = False) -> Iterator[U]:
    """Map in order over threads. A `portable` job follows `joblib.parallel_config`, to a cluster say.

    `light` tasks spend their time in Python, where threads only get in each other's way.
    """
    items, budget = list(items), _budget.get() or 1
    local = not portable or isinstance(get_active_backend(prefer="threads")[0], ThreadingBackend)
    if budget == 1 or len(items) < 2 or (light and local):
        return map(function, items)
    share = max(1, budget // len(items))
    if portable:
        pool = joblib.Parallel(budget, prefer="threads", return_as="generator")
        return pool(joblib.delayed(_run)(function, item, share) for item in items)
    return _threaded(partial(_run, function, budget=share), items, budget)


def _threaded(function: Callable[[T], U], items: list[T], count: int) -> Iterator[U]:
    # joblib polls for results, which would cost more than these short tasks take.
    with ThreadPoolExecutor(count) as pool:
        yield from pool.map(function, items)
