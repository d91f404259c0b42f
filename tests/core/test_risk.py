import numpy as np
import pytest
from numpy.testing import assert_allclose

from orthostat.core.risk import GAMMA, LOGISTIC, SQUARE, Power, Risk


@pytest.mark.parametrize("shape", [SQUARE, LOGISTIC, Power(1.5, 2.0), Power(4.0), Power(1.2, rounding=0.1)])
@pytest.mark.parametrize("shared", [False, True])
def test_a_risks_derivatives_match_its_differences(shape, shared):
    rng = np.random.default_rng(0)
    width, t, step = 1 if shared else 2, rng.normal(size=(50, 2)), 1e-6 * np.eye(2)
    risk = Risk(
        *rng.random((2, 50, width)), shape, rng.normal(size=(50, 2)) if shared else None, rng.normal(size=(50, 2))
    )
    slopes = np.column_stack([(risk.value(t + move) - risk.value(t - move)) / 2e-6 for move in step])
    bends = np.stack([(risk.gradient(t + move) - risk.gradient(t - move)) / 2e-6 for move in step], -1)
    assert_allclose(risk.gradient(t), slopes, atol=1e-5)
    assert_allclose(np.einsum("rna,rnb->nab", risk.root(t), risk.root(t)), bends, atol=1e-4)


def test_the_gamma_shape_is_least_at_the_log_of_the_mean():
    response = np.array([1.0, 2.0, 6.0])
    assert GAMMA.slope(np.log(3), response).sum() == pytest.approx(0)
