import numpy as np
import pytest
from numpy.testing import assert_allclose

import orthostat


def test_simulate_follows_the_papers_setups():
    data = orthostat.simulate("E", 5000, 6, 0.5, seed=1)
    assert (data.tau == np.where((data.X1 > 0.1) | (data.X2 > 0.1), 1, -1)).all()
    assert (data.Y - data.baseline - data.tau * (data["T"] - 0.5)).std() == pytest.approx(0.5, abs=0.02)
    assert_allclose(data.propensity, 1 / (1 + np.exp(3 * data.X2 + 3 * data.X3)))
