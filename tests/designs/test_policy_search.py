import numpy as np
import pytest

from orthostat.designs.policy.search import TreeSearch


def brute_force(x, rewards, depth, min_leaf):
    best = rewards.sum(0).max()
    for row in x if depth else ():
        for left in (row <= value for value in np.unique(row)):
            if min(left.sum(), (~left).sum()) >= min_leaf:
                best = max(
                    best, sum(brute_force(x[:, side], rewards[side], depth - 1, min_leaf) for side in (left, ~left))
                )
    return best


@pytest.mark.parametrize("seed", range(12))
def test_the_search_equals_brute_force(seed):
    rng, depth, actions, min_leaf = np.random.default_rng(seed), seed % 4, 2 + seed % 3, 1 + seed % 5
    x = rng.integers(0, 4 if depth == 3 else 15, (3, 40)).astype(float)
    rewards = np.column_stack([np.zeros(40), rng.normal(size=(40, actions - 1))])
    tree = TreeSearch(x, actions, depth, min_leaf).best(rewards[:, 1:])
    assert rewards[np.arange(40), tree.actions(x)].sum() == pytest.approx(brute_force(x, rewards, depth, min_leaf))
