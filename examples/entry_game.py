"""Two chains decide whether to enter each market. B's entry lowers A's payoff by 2, in log odds."""

import numpy as np
import pandas as pd
from scipy.special import expit

import orthostat

rng = np.random.default_rng(0)
markets = pd.DataFrame(rng.normal(size=(10_000, 2)), columns=["size", "distance_to_b"])
b_enters = expit(0.5 * markets["size"] - 1.5 * markets.distance_to_b)
markets["B"] = rng.binomial(1, b_enters)
markets["A"] = rng.binomial(1, expit(0.5 + markets["size"] - 2 * b_enters))
print(orthostat.entry_game("A ~ B | size | distance_to_b", markets).summary())
