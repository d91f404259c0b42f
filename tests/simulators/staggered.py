"""Random lopsided panels with staggered adoption. Each seed draws its own design as well as its own noise."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

FORMULA = "y ~ t | x + region | w + v"
CURVES = (
    lambda x, w, v: x**2,
    lambda x, w, v: np.abs(w) + 0.5 * x * v,
    lambda x, w, v: np.sin(2 * x) + (w > 0.5),
    lambda x, w, v: x * w,
    lambda x, w, v: np.exp(0.6 * w) - np.abs(x),
)


@dataclass(frozen=True)
class Study:
    """The truths are for the population that the units were drawn from, with the sample's dates and gaps aside."""

    data: pd.DataFrame
    formula: str
    options: dict
    population: pd.DataFrame

    def truth(self, by=None):
        """The average effect on treated unit-periods, overall or by a column of `population`."""
        rows = self.population[self.population.event >= 0] if by != "event" else self.population
        groups = rows.groupby(by or np.zeros(len(rows)))
        means = groups.total.sum() / groups.weight.sum()
        return means if by else means.iloc[0]


def _units(rng, n, design):
    x, w, v = rng.normal(size=(3, n))
    curve = CURVES[design["curve"]](x, w, v)
    index = {"none": 0 * x, "linear": 0.8 * w + 0.6 * x, "curved": (curve - curve.mean()) / curve.std()}[
        design["trend"]
    ]
    units = pd.DataFrame({"x": x, "w": w, "v": v, "index": index})
    units["region"] = rng.choice(["north", "south", "west"], n, p=[0.5, 0.3, 0.2])
    units["level"] = rng.normal(size=n)
    units["weight"] = rng.lognormal(sigma=design["weight spread"], size=n)
    # Those with steeper trends and higher levels adopt more often, and earlier.
    pull = 0.7 * np.tanh(index) + 0.3 * units.level.to_numpy()
    earliness = np.append(np.linspace(1.3, 0.7, len(design["dates"])), 0)
    utility = np.log(design["shares"]) + np.outer(pull, earliness) + rng.gumbel(size=(n, len(earliness)))
    units["cohort"] = np.append(design["dates"], 10**6)[utility.argmax(1)]
    return units


def _effect(rows, design):
    growth = 1 + design["growth"] * np.minimum(rows.event, 8)
    early = 1 - 0.5 * rows.cohort / design["periods"]
    selected = 1 + 0.5 * rows.x + 0.5 * (rows.region == "south") + 0.3 * rows.level
    return (rows.event >= 0) * growth * early * selected


def _long(units, periods):
    rows = units.loc[units.index.repeat(periods)].reset_index(names="id")
    rows["year"] = np.tile(np.arange(periods), len(units))
    return rows.assign(event=rows.year - rows.cohort)


def _noise(rng, n, periods, design):
    """Serially correlated and skewed, with a scale for each unit."""
    shocks = (rng.gamma(4, size=(n, periods)) - 4) / 2
    rho = design["rho"]
    for period in range(1, periods):
        shocks[:, period] = rho * shocks[:, period - 1] + np.sqrt(1 - rho**2) * shocks[:, period]
    return (shocks * rng.lognormal(sigma=0.3, size=(n, 1))).ravel()


def draw(seed, units=None, periods=None, trend=None, gaps=None):
    """`trend` is "none", "linear" or "curved": how trends, and adoption with them, depend on the covariates."""
    rng = np.random.default_rng(seed)
    n = units or round(np.exp(rng.uniform(np.log(20), np.log(5000))))
    periods = periods or round(np.exp(rng.uniform(np.log(2), np.log(60))))
    count = rng.integers(1, min(periods - 1, 8) + 1)
    never = rng.uniform(0.3, 0.7)
    design = {
        "periods": periods,
        "dates": np.sort(rng.choice(np.arange(1, periods), count, replace=False)),
        "shares": np.append((1 - never) * rng.dirichlet(np.full(count, 2.0)), never),
        "trend": trend or rng.choice(["none", "linear", "curved"]),
        "curve": rng.integers(len(CURVES)),
        "rho": rng.uniform(0, 0.95),
        "growth": rng.uniform(0, 0.3),
        "weight spread": rng.choice([0, 0.6]),
    }
    gaps = rng.choice([0, 0.1]) if gaps is None else gaps
    path = rng.uniform(1, 3) * np.linspace(0, 1, periods) + 0.3 * rng.normal(size=periods)

    data = _long(_units(rng, n, design), periods)
    untreated = 2 * data.level + rng.normal(size=periods)[data.year] + data["index"] * path[data.year]
    data["t"] = 1 * (data.event >= 0)
    data["effect"] = _effect(data, design)
    data["y"] = untreated + data.effect + _noise(rng, n, periods, design)
    data = data[rng.random(len(data)) >= gaps]

    population = _long(_units(rng, max(200_000 // periods, 20 * n), design).query("cohort < 1e6"), periods)
    population["total"] = population.weight * _effect(population, design)
    options = {"unit": "id", "time": "year", "control": rng.choice(["not_yet", "never"]).item()}
    options |= {"weights": "weight"} if design["weight spread"] else {}
    return Study(data, "y ~ t" if design["trend"] == "none" else FORMULA, options, population)
