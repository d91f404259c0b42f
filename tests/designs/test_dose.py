import numpy as np
import pytest

import orthostat
from orthostat import OrthostatError
from tests.helpers import covers, quick
from tests.simulators.unconfounded import study


def test_the_riesz_loss_gives_the_average_derivative_of_a_dose():
    data = study(5000)
    data["dose"] = 0.5 * data.w + data.z * np.where(data.x > 0, 1.5, 0.5) + (data.x > 0)
    data["y"] = data.dose**2 / 2 + data.w + np.random.default_rng(1).normal(size=5000)
    assert covers(orthostat.cate("y ~ dose | x | w", data, loss="riesz").ate().iloc[0], data.dose.mean())
    assert orthostat.cate("y ~ dose | x | w", data).ate()["estimate"].iloc[0] > 0.75


def test_a_dose_that_the_covariates_determine_is_refused(data):
    with pytest.raises(OrthostatError, match="determine the treatment"):
        quick("y ~ dose | x", data.assign(dose=2 * data.x))


def test_the_average_derivative_of_a_skewed_dose():
    data = study(3000)
    data["dose"] = np.exp(0.4 * data.w + 0.3 * data.x + 0.7 * data.z)
    data["y"] = np.log(data.dose) + data.w + 0.5 * np.random.default_rng(1).normal(size=3000)
    fit = orthostat.cate("y ~ dose | x | w", data, loss="riesz", target="linear")
    assert covers(fit.ate().iloc[0], np.mean(1 / data.dose))
    assert covers(fit.blp().loc["x"], np.polyfit(data.x, 1 / data.dose, 1)[0])
    assert fit.ate()["std_error"].iloc[0] < 0.1


def test_a_doses_error_does_not_grow_with_its_effect():
    data = study(800)
    data["dose"] = np.sin(3 * data.w * data.x) + data.z
    noise = np.random.default_rng(1).normal(size=800)
    fits = [orthostat.cate("y ~ dose | 1 | x + w", data.assign(y=effect * data.dose + noise)) for effect in (0, 5)]
    none, large = (fit.ate().iloc[0] for fit in fits)
    assert large["estimate"] - 5 == pytest.approx(none["estimate"], abs=1e-6)
    assert large["std_error"] == pytest.approx(none["std_error"])
    assert covers(none, 0)
