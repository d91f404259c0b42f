import gc

import pytest

import orthostat
from tests.simulators.unconfounded import study

FORMULA = "Y ~ T | X1 + X2 | X3 + X4"


def pytest_collection_finish():
    # Otherwise every full garbage collection walks all the libraries that the tests import.
    gc.freeze()


@pytest.fixture
def data():
    return study()


@pytest.fixture(scope="session")
def setup_f():
    return orthostat.simulate("F", 2000, 6, 0.7, seed=1)


@pytest.fixture(scope="session")
def default_fit(setup_f):
    return orthostat.cate(FORMULA, setup_f)
