import pytest

import orthostat
from tests.helpers import LINEAR, quick
from tests.simulators.custom import PLUGIN, R_LOSS
from tests.simulators.entry_game import ENTRY, markets
from tests.simulators.unconfounded import study


@pytest.mark.parametrize(
    ("loss", "failing"),
    [
        ("r", []),
        ("dr", []),
        ("auto", []),
        ("plugin", ["outcome"]),
        (R_LOSS, []),
        (PLUGIN, ["f"]),
        (orthostat.debias(PLUGIN), []),
    ],
)
def test_orthogonality_is_measured_for_each_nuisance(loss, failing):
    table = orthostat.check_orthogonality(loss, "y ~ t | x | w", study(3000), **LINEAR)
    assert list(table.index[~table["orthogonal"]]) == failing


def test_the_other_losses_are_orthogonal_and_the_naive_game_is_not():
    data, game = study(3000), "a ~ b | x | w"
    fits = [
        orthostat.entry_game(game, markets()),
        orthostat.learn(orthostat.debias(ENTRY), game, markets(), target="linear"),
        orthostat.regress("y ~ x | w", data.assign(y=data.y.where(data.t == 1)), missing="model"),
        orthostat.regress("y ~ x | w", data, population=study(2000, 1)[["x", "w"]] + 0.3),
        quick("y ~ d | x | w", data.assign(d=data.t + data.z), instrument="z"),
        quick("y ~ t | x | w", data, loss="riesz"),
    ]
    assert all(orthostat.check_orthogonality(fit)["orthogonal"].all() for fit in fits)
    assert not orthostat.check_orthogonality(ENTRY, game, markets(), target="linear")["orthogonal"].any()
