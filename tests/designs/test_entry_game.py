import pytest
from numpy.testing import assert_allclose

import orthostat
from orthostat import OrthostatError
from tests.helpers import covers
from tests.simulators.entry_game import ENTRY, markets


def test_debiasing_the_entry_game_gives_equation_69():
    built_in = orthostat.entry_game("a ~ b | x | w", markets()).tidy()
    assert (
        list(built_in.index) == ["Intercept", "x", "b"]
        and covers(built_in.loc["b"], -2)
        and covers(built_in.loc["x"], 1)
    )
    debiased = orthostat.learn(orthostat.debias(ENTRY), "a ~ b | x | w", markets(), target="linear").tidy()
    assert ((debiased["estimate"] - built_in["estimate"]).abs() < 0.3 * built_in["std_error"]).all()
    assert_allclose(debiased["std_error"], built_in["std_error"], rtol=0.05)


def test_an_entry_game_with_a_flexible_payoff_needs_an_exclusion():
    assert orthostat.entry_game("a ~ b | x | w", markets(), target="auto").predict()["b"].mean() == pytest.approx(
        -2, abs=0.4
    )
    with pytest.raises(OrthostatError, match="not identified"):
        orthostat.entry_game("a ~ b | x", markets(), target="sieve")


def test_a_saturated_game_is_refused(data):
    with pytest.raises(OrthostatError, match="not identified"):
        orthostat.entry_game("I(y > 0) ~ t | g", data)
