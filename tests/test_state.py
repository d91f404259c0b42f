"""Work in overlapping threads leaves the settings of the process as it found them."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import matplotlib as mpl
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from orthostat.errors import OrthostatWarning, quietly, warn
from orthostat.parallel import cores, each
from orthostat.report.figures import STYLE, figure
from orthostat.state import warning_filter
from tests.helpers import quick
from tests.simulators.unconfounded import study

PATIENCE = 60


def blas_threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def settings():
    return list(warnings.filters), {key: mpl.rcParams[key] for key in STYLE}, blas_threads()


@pytest.fixture(autouse=True)
def two_blas_threads():
    """A limit of one left behind would not show if that were the limit already."""
    # A thread that stayed alive would keep the sole right to change the limit.
    with ThreadPoolExecutor(1) as pool:
        limit = pool.submit(threadpool_limits, 2, "blas").result()
    yield
    with ThreadPoolExecutor(1) as pool:
        pool.submit(limit.restore_original_limits)


def overlap(first, second, look):
    """Run first in, second in, first out, `look`, second out. Each task takes what to call while it is inside."""
    first_in, second_in, first_out = Event(), Event(), Event()
    seen = []

    def inside_first():
        first_in.set()
        assert second_in.wait(PATIENCE)

    def inside_second():
        second_in.set()
        assert first_out.wait(PATIENCE)
        seen.append(look())

    with ThreadPoolExecutor(2) as pool:
        early = pool.submit(first, inside_first)
        assert first_in.wait(PATIENCE)
        late = pool.submit(second, inside_second)
        early.result()
        first_out.set()
        late.result()
    return seen[0]


def test_overlapping_work_keeps_one_blas_thread_and_undoes_a_librarys_filter():
    def work(inside):
        with cores(1), warnings.catch_warnings(action="ignore"):
            inside()

    before = settings()
    assert overlap(work, work, blas_threads) <= {1}
    assert settings() == before


def test_the_limit_holds_inside_the_users_own():
    with threadpool_limits(3, "blas"):
        before = settings()
        with cores(1):
            assert blas_threads() <= {1}
        assert settings() == before


def test_overlapping_figures_keep_their_style_and_restore_the_users():
    def draw(inside):
        figure([lambda axes: inside()])

    before = settings()
    assert overlap(draw, draw, lambda: mpl.rcParams["font.size"]) == STYLE["font.size"]
    assert settings() == before


def test_a_filter_outlasts_another_that_began_before_it():
    def under(context):
        def work(inside):
            with context:
                inside()

        return work

    def categories():
        return {category for _, _, category, _, _ in warnings.filters} & {UnicodeWarning, EncodingWarning}

    before = settings()
    first = under(warning_filter("ignore", UnicodeWarning))
    second = under(warning_filter("error", EncodingWarning))
    assert overlap(first, second, categories) == {EncodingWarning}
    assert settings() == before


def test_quiet_reaches_its_own_workers_and_no_other_thread():
    with quietly(), cores(2):
        for portable in (False, True):
            assert list(each(warn, ["one", "two"], portable=portable)) == [None, None]
        with ThreadPoolExecutor(1) as pool, pytest.warns(OrthostatWarning, match="heard"):
            pool.submit(warn, "heard").result()
    with pytest.warns(OrthostatWarning, match="afterwards"):
        warn("afterwards")


def test_fits_and_reports_in_threads_change_no_setting():
    def analyse(seed):
        fit = quick("y ~ t | x + g | w", study(300, seed))
        fit.plot("overlap")
        return str(fit.summary())

    alone = analyse(0)
    before = settings()
    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(analyse, range(3)))
    assert settings() == before
    assert together[0] == alone
