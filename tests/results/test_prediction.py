import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import orthostat
from orthostat import OrthostatError, OrthostatWarning
from tests.helpers import quick


def test_any_subset_of_rows_and_columns_predicts_alike(data):
    data["k"] = np.arange(600) % 4
    fit = orthostat.cate("y ~ t | center(x) + g + C(k) | g + w", data)
    whole = fit.predict(data)
    for part in (data.iloc[[7]], data[["k", "g", "x"]][::-1], data[data.g == "b"], data.iloc[3].to_frame().T, data[:0]):
        assert_allclose(fit.predict(part), whole[part.index], rtol=1e-10)
    assert_allclose(fit.predict(data.astype({"k": "category"})), whole)
    assert_allclose(fit.predict(data.astype({"k": float})), whole)


def test_unusable_rows_get_nan_and_a_warning(data):
    data["k"] = np.arange(600) % 4
    fit, new = quick("y ~ t | I(x > 0) + g + C(k)", data), data[:5].copy()
    new.loc[0, "x"], new.loc[1, "g"], new.loc[2, "k"] = np.nan, "new", 9
    for method in (fit.predict, lambda new: fit.predict_interval(new)["estimate"]):
        with pytest.warns(OrthostatWarning, match="3 rows get NaN"):
            predicted = method(new)
        assert list(predicted.isna()) == [True, True, True, False, False]
        assert_allclose(predicted[3:], fit.predict()[3:5])


def test_a_missing_modifier_is_not_taken_from_the_caller(data):
    fit, x = quick("y ~ t | x", data), data.x
    with pytest.raises(OrthostatError, match="'x'"):
        fit.predict(data.drop(columns=x.name))


@pytest.mark.parametrize("target", ["linear", "sieve", "kernel", "auto"])
def test_splines_predict_outside_their_range(data, target):
    fit = orthostat.cate("y ~ t | bs(x, df=4)", data, target=target)
    assert np.abs(fit.predict(pd.DataFrame({"x": [-50.0, 50.0]}))).max() < 15


def test_a_pickle_predicts_the_same_in_a_new_process(data, tmp_path):
    def cube(values):
        return values**3

    fit = orthostat.cate("y ~ t | cube(x) + g + scale(z) | w", data)
    (tmp_path / "fit.pkl").write_bytes(pickle.dumps((fit, data, fit.predict(data), fit.ate())))
    script = (
        "import pickle; f, d, p, a = pickle.load(open('fit.pkl', 'rb')); "
        "assert f.predict(d).equals(p) and f.gate('g').shape[0] == 3"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
