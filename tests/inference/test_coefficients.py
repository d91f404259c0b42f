import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Lasso

import orthostat
from orthostat.inference.coefficients import _nodewise_inverse


def test_the_nodewise_inverse_is_each_columns_lasso_on_the_rest():
    rng = np.random.default_rng(0)
    n = 50
    x = (rng.normal(size=(n, 40)) + 0.6 * rng.normal(size=(n, 1))) * rng.lognormal(size=40)
    scale = np.sqrt((x**2).mean(0))
    inverse = _nodewise_inverse(x.T @ x / n, n) * np.outer(scale, scale)
    standardized = x / scale
    for j in (0, 17, 39):
        own = standardized[:, j]
        others = np.delete(standardized, j, axis=1)
        lasso = Lasso(np.sqrt(np.log(40) / n), fit_intercept=False, tol=1e-10).fit(others, own)
        unexplained = own @ (own - lasso.predict(others)) / n
        assert_allclose(inverse[j], np.insert(-lasso.coef_, j, 1) / unexplained, atol=0.01)


@pytest.mark.filterwarnings("error")
def test_many_correlated_terms_are_debiased_without_a_warning():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(150, 200)) + 3 * rng.normal(size=(150, 1))
    data = pd.DataFrame(x).add_prefix("x").assign(y=x[:, 0] - x[:, 1] + rng.normal(size=150))
    table = orthostat.regress("y ~ .", data, target="lasso").tidy().drop("Intercept")
    truth = np.append([1, -1], np.zeros(198))
    assert ((table["conf_low"] < truth) & (truth < table["conf_high"])).mean() > 0.9
    assert (table["p_value"].iloc[:2] < 0.001).all()
