"""Share out the cores. Each task computes on one thread, so results do not depend on their number."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache, partial
from threading import Thread
from typing import TypeVar

import joblib
from joblib.parallel import ThreadingBackend, get_active_backend
from threadpoolctl import ThreadpoolController

from orthostat.errors import is_quiet, quietly
from orthostat.state import SharedContext, restoring_filters

T = TypeVar("T")
U = TypeVar("U")

# With fewer rows than this, the built-in classes spend their time in Python.
LIGHT_ROWS = 5000

_budget: ContextVar[int | None] = ContextVar("budget", default=None)
_blas = cache(lambda: ThreadpoolController().select(user_api="blas"))


def _in_new_thread(action: Callable[[], object]) -> None:
    thread = Thread(target=action)
    thread.start()
    thread.join()


@SharedContext
@contextmanager
def _one_blas_thread() -> Iterator[None]:
    """Limit the BLAS libraries that have one limit for the whole process.

    threadpoolctl lets only the thread that set such a limit lift it, for as long as that thread lives. The last fit to
    end may be in any thread, so the limit is set and lifted by threads that end at once.
    """
    limit = ExitStack()
    _in_new_thread(lambda: limit.enter_context(_blas().limit(limits=1)))
    try:
        yield
    finally:
        _in_new_thread(limit.close)


@contextmanager
def cores(n_jobs: int | None = None) -> Iterator[None]:
    """Let the enclosed work use `n_jobs` cores, all by default. An enclosing limit stays in force."""
    if _budget.get() is not None:
        yield
        return
    token = _budget.set(joblib.effective_n_jobs(n_jobs or -1))
    try:
        # Some libraries, such as MKL, keep a limit for each thread, so this one sets its own too.
        with restoring_filters, _one_blas_thread, _blas().limit(limits=1):
            yield
    finally:
        _budget.reset(token)


def _run(function: Callable[[T], U], item: T, budget: int, quiet: bool) -> U:
    """Run one task in a worker, which inherits none of the caller's context."""
    token = _budget.set(budget)
    try:
        with quietly(quiet):
            return function(item)
    finally:
        _budget.reset(token)


def each(function: Callable[[T], U], items: Iterable[T], *, portable: bool = False, light: bool = False) -> Iterator[U]:
    """Map in order over threads. A `portable` job follows `joblib.parallel_config`, to a cluster say.

    `light` tasks spend their time in Python, where threads only get in each other's way.
    """
    items = list(items)
    budget = _budget.get() or 1
    local = not portable or isinstance(get_active_backend(prefer="threads")[0], ThreadingBackend)
    if budget == 1 or len(items) < 2 or (light and local):
        return map(function, items)
    task = partial(_run, function, budget=max(1, budget // len(items)), quiet=is_quiet())
    if portable:
        pool = joblib.Parallel(budget, prefer="threads", return_as="generator")
        return pool(joblib.delayed(task)(item) for item in items)
    return _threaded(task, items, budget)


def _threaded(function: Callable[[T], U], items: list[T], count: int) -> Iterator[U]:
    # joblib polls for results, which would cost more than these short tasks take.
    with ThreadPoolExecutor(count) as pool:
        yield from pool.map(function, items)
