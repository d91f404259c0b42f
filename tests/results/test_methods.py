import inspect

import pytest

import orthostat
from orthostat import OrthostatError
from tests.helpers import quick


def test_methods_that_do_not_apply_say_what_to_use(data):
    with pytest.raises(OrthostatError, match="needs effect modifiers"):
        quick("y ~ t | 1 | w", data).heterogeneity()
    assert not hasattr(orthostat.regress("y ~ x", data), "ate")
    with pytest.raises(OrthostatError, match="'all', 'overlap'"):
        quick("y ~ z | x", data).ate("treated")


def test_a_result_has_no_member_of_another_design(data):
    fit = quick("y ~ t | x | w", data)
    members = dict(inspect.getmembers(fit))
    assert members["nobs"] == len(data)
    for name in ("first_stage_f", "anderson_rubin", "by_period", "rules"):
        assert name not in members
        assert not hasattr(fit, name)
    assert not hasattr(fit.rates(), "guarantee")
