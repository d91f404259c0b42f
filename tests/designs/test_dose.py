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
