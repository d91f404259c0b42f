"""Losses as a user would write them."""

from functools import partial

import orthostat
from orthostat import Loss, Mean
from tests.simulators.case import Case, slope_on_treatment
from tests.simulators.dose import skewed_dose

R_LOSS = Loss(lambda theta, z, g: (z["y"] - g["m"] - theta * (z["t"] - g["e"])) ** 2, {"m": "y", "e": "t"})
PLUGIN = Loss(lambda theta, z, g: (theta - g["f"][:, 1] + g["f"][:, 0]) ** 2, {"f": Mean("y", by_arm=True)})


RESIDUAL_LOSS = Case(
    entry=partial(orthostat.learn, R_LOSS),
    simulate=skewed_dose,
    answer=lambda fit: fit.tidy().loc["Intercept"],
    truth=1,
    dimension={"y": 1, "t": -1},
    empty_plots=("overlap", "balance"),
    textbook=slope_on_treatment,
)
