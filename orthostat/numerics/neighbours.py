"""How near rows are to each other, on the scale of the distance between nearest neighbours."""

import numpy as np

from orthostat.core.rows import Array


def closeness(left: Array, right: Array) -> Array:
    """exp(-d^2 / h^2) between points of shape (variables, m) and (variables, n), where h is a typical distance from a
    point on the left to its nearest on the right. The result is m by n."""
    left = left.astype(np.float32)
    right = right.astype(np.float32)
    squared = -2 * left.T @ right
    squared += (left**2).sum(0)[:, None]
    squared += (right**2).sum(0)
    # The floor keeps the scale above rounding error where rows repeat.
    squared /= -max(squared.min(1).mean(), 1e-3)
    # Numbers too small for single precision are slow.
    return np.exp(np.clip(squared, -20, 0, out=squared), out=squared)
