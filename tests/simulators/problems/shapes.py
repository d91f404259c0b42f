"""Random functions. Each takes a generator and standardized numbers (rows, columns), and returns one value a row.

Shapes on a map, a calendar or a factor find it in the first columns.
"""

import numpy as np
from scipy.special import expit

from .covariates import standardized


def _some(rng, x, fewest, most):
    """A random choice of columns."""
    count = min(rng.integers(fewest, most + 1), x.shape[1])
    return x[:, rng.choice(x.shape[1], count, replace=False)]


def _sizes(rng, count):
    """Coefficients of either sign, none of them negligible."""
    return rng.choice([-1, 1], count) * rng.uniform(0.4, 1, count)


def _index(rng, x):
    return standardized(x @ _sizes(rng, x.shape[1]))


def _side(rng, values, smallest=0.25):
    """Which values lie on a random side of a random cut. Neither side is empty, unless all values are the same."""
    cut = np.quantile(values, rng.uniform(smallest, 1 - smallest))
    above = values > cut if cut < values.max() else values >= cut
    return above if rng.random() < 0.5 else ~above


def _curve(rng, values):
    shifted = values - rng.uniform(-0.7, 0.7)
    curves = (np.tanh(2 * shifted), np.sin(1.5 * shifted), np.exp(-(shifted**2)), np.logaddexp(0, 3 * shifted))
    return standardized(curves[rng.integers(len(curves))])


def sparse(rng, x):
    return _index(rng, _some(rng, x, 1, 3))


def dense(rng, x):
    return _index(rng, x)


def curves(rng, x):
    """A sum of smooth curves, each in one column."""
    return sum(rng.uniform(0.4, 1) * _curve(rng, column) for column in _some(rng, x, 2, 4).T)


def stairs(rng, x):
    """A sum of steps, each in one column."""
    return sum(size * _side(rng, column, 0.15) for column in _some(rng, x, 2, 3).T for size in _sizes(rng, 2))


def tree(rng, x, depth=4):
    if depth == 0 or len(x) < 2:
        return np.full(len(x), rng.normal())
    left = _side(rng, x[:, rng.integers(min(x.shape[1], 6))])
    values = np.empty(len(x))
    values[left] = tree(rng, x[left], depth - 1)
    values[~left] = tree(rng, x[~left], depth - 1)
    return values


def ridges(rng, x):
    """Two curves, each along a random direction."""
    return sum(_curve(rng, _index(rng, _some(rng, x, 3, 8))) for _ in range(2))


def products(rng, x):
    """Products of two and of three columns."""
    bounded = np.tanh(x)
    return sum(standardized(_some(rng, bounded, order, order).prod(1)) for order in (1, 2, 3))


def waves(rng, x):
    """A wave of a few periods in one column, and a slower one across several."""
    quick = np.sin(rng.uniform(3, 6) * _some(rng, x, 1, 1)[:, 0] + rng.uniform(0, 6))
    return quick + np.cos(2 * _index(rng, _some(rng, x, 2, 6)))


def bumps(rng, x):
    """Hills and hollows on a map."""
    centres = x[rng.integers(len(x), size=rng.integers(4, 16)), :2]
    distances = [((x[:, :2] - centre) ** 2).sum(1) for centre in centres]
    return _sizes(rng, len(centres)) @ [np.exp(-distance / rng.uniform(0.1, 0.5)) for distance in distances]


def medley(rng, x):
    return sum(standardized(shape(rng, x)) for shape in (ridges, tree, products))


def parity(rng, x):
    """The sign of a product of three columns, of which no single column or pair shows a trace."""
    return np.sign(_some(rng, x, 3, 3).prod(1))


def levels(rng, x):
    """A value for each level of a factor."""
    codes = x[:, 0].astype(int)
    return rng.normal(size=codes.max() + 1)[codes]


def weekends(rng, x):
    days = np.rint(x[:, 0] * 365.25)
    return (days % 7 >= 5) + 0.3 * sparse(rng, x[:, 1:])


def network(rng, x):
    """A small neural network with two hidden layers."""
    inputs = _some(rng, x, 3, 7)
    first = np.tanh(inputs @ rng.normal(0, 1.5 / inputs.shape[1] ** 0.5, (inputs.shape[1], 6)) + rng.normal(0, 0.7, 6))
    second = np.maximum(first @ rng.normal(size=(6, 6)), 0)
    return second @ rng.normal(size=6)


def field(rng, x):
    """A draw from a Gaussian process in a few columns."""
    inputs = _some(rng, x, 2, 4)
    frequencies = rng.normal(size=(inputs.shape[1], 30)) * rng.uniform(0.4, 1.1, (inputs.shape[1], 1))
    return np.cos(inputs @ frequencies + rng.uniform(0, 2 * np.pi, 30)) @ rng.normal(size=30)


def kinks(rng, x):
    """The highest of a few planes."""
    inputs = _some(rng, x, 2, 5)
    return np.max([_index(rng, inputs) + rng.normal(0, 0.5) for _ in range(3)], axis=0)


def eligibility(rng, x):
    """A jump where a score of several columns passes a threshold, on top of a slope."""
    return 2 * _side(rng, _index(rng, _some(rng, x, 2, 4))) + 0.4 * sparse(rng, x)


def rules(rng, x):
    """A sum of overlapping rules, each of two or three conditions."""
    inputs = _some(rng, x, 4, 6)
    boxes = [np.all([_side(rng, column) for column in _some(rng, inputs, 2, 3).T], axis=0) for _ in range(3)]
    return _sizes(rng, 3) @ boxes


def gates(rng, x):
    """One column decides, softly, which of two slopes applies, and a third scales the result."""
    gate, scale = _some(rng, x, 2, 2).T
    share = expit(4 * gate)
    return (share * sparse(rng, x) + (1 - share) * sparse(rng, x)) * (1 + 0.5 * np.tanh(scale))


def regions(rng, x):
    """A value for each district of a map."""
    capitals = x[rng.integers(len(x), size=rng.integers(5, 13)), :2]
    nearest = np.argmin([((x[:, :2] - capital) ** 2).sum(1) for capital in capitals], axis=0)
    return rng.normal(size=len(capitals))[nearest]


def seasons(rng, x):
    """A yearly cycle, whose size varies with another column, and a trend."""
    years = x[:, 0]
    cycle = np.sin(2 * np.pi * years + rng.uniform(0, 6)) + 0.4 * np.sin(4 * np.pi * years + rng.uniform(0, 6))
    return cycle * (1 + 0.5 * np.tanh(sparse(rng, x[:, 1:]))) + 0.4 * standardized(years)


def slopes(rng, x):
    """A value and a slope for each level of a factor."""
    return levels(rng, x) + (0.7 + 0.5 * levels(rng, x)) * sparse(rng, x[:, 1:])


def layers(rng, x):
    return sum(standardized(shape(rng, x)) for shape in (network, rules, gates))
