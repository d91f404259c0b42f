import numpy as np
import pandas as pd
import pytest

import orthostat


@pytest.mark.parametrize(
    ("setup", "kind", "error"), [("C", "constant", 0.01), ("B", "linear", 0.015), ("E", "rules", 0.05)]
)
def test_the_default_adapts_to_the_effects_shape(setup, kind, error):
    draws = [orthostat.simulate(setup, 2000, 6, 0.7, seed) for seed in range(5)]
    fits = [orthostat.cate("Y ~ T | X1 + X2 + X3 + X4 | X5 + X6", data) for data in draws]
    assert np.mean([(fit.predict() - data.tau) ** 2 for fit, data in zip(fits, draws)]) < error
    # Gates can take any of these shapes, so the class is looked for among the others.
    weights = [fit.class_weights["weight"].drop("gates") for fit in fits]
    assert np.mean([weight.get(kind, 0) / weight.sum() for weight in weights]) > 0.2
    assert kind == "constant" or set(fits[0].importance().index[:2]) == {"X1", "X2"}


def test_the_default_keeps_its_estimand_when_the_effect_varies_with_a_control():
    rng, n = np.random.default_rng(0), 8000
    x, w = rng.normal(size=n), rng.integers(0, 2, n)
    t = 1 * (rng.random(n) < np.where(w, 0.08, 0.5))
    data = pd.DataFrame({"y": 4 * w * t + rng.normal(size=n), "t": t, "x": x, "w": w})
    assert orthostat.cate("y ~ t | x | w", data).predict().mean() == pytest.approx(2, abs=0.15)
    assert orthostat.cate("y ~ t | x | w", data, loss="r").predict().mean() < 1.2
