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
