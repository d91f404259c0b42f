import numpy as np
import pytest
from numpy.testing import assert_allclose

from orthostat.numerics import absorption
from orthostat.numerics.absorption import Absorber


def by_dummies(codes, weight, slopes, values):
    columns = [np.eye(own.max() + 1)[own] * z[:, None] for own, zs in zip(codes, slopes) for z in [weight**0, *zs]]
    design = np.hstack(columns)
    root = np.sqrt(weight)[:, None]
    return values - (design @ np.linalg.lstsq(design * root, values.T * root, rcond=1e-11)[0]).T


def workers(rng, count=150, years=5):
    """Few workers move, and only to the next firm, so that firms are barely linked and some not at all."""
    worker, year = np.divmod(np.arange(count * years), years)
    firm = worker // 3 + (year > 2) * (rng.random(count) < 0.5)[worker]
    kept = (rng.random(len(worker)) < 0.8) & (worker != 7)
    return worker[kept], firm[kept], year[kept]


@pytest.mark.parametrize("direct", [0, absorption.DIRECT])
@pytest.mark.parametrize("model", ["one way", "two ways", "three ways", "trends", "nested", "slopes on both"])
def test_the_residual_is_that_of_least_squares_on_dummies(model, direct, monkeypatch):
    monkeypatch.setattr(absorption, "DIRECT", direct)
    rng = np.random.default_rng(0)
    worker, firm, year = workers(rng)
    z = rng.normal(size=len(year))
    codes, slopes = {
        "one way": ([worker], [[]]),
        "two ways": ([year, worker], [[], []]),
        "three ways": ([worker, firm, year], [[], [], []]),
        "trends": ([worker, year], [[year + 1.0, year**2.0], []]),
        "nested": ([worker, worker // 10], [[], []]),
        "slopes on both": ([worker, year], [[z], [z, worker % 3 * 1.0]]),
    }[model]
    weight = rng.lognormal(0, 1.5, len(year))
    values = rng.normal(size=(2, len(year))) + firm + 100
    found = Absorber(codes, weight, slopes).within(values)
    assert_allclose(found, by_dummies(codes, weight, slopes, values), atol=1e-8)
