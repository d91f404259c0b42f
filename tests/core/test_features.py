import numpy as np
import pytest

from orthostat.core.features import Column


@pytest.mark.parametrize("draw", ["normal", "lognormal", "poisson"])
def test_rank_codes_do_not_depend_on_how_many_rows_are_coded_at_once(draw):
    values = getattr(np.random.default_rng(0), draw)(size=6000) * 1.0
    column, new = Column("x", values[:3000]), np.append(values, [-1e9, 1e9])
    assert (column.code(new) == np.concatenate([column.code(part) for part in np.array_split(new, 60)])).all()
