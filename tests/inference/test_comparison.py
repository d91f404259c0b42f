import pytest

from tests.helpers import quick


def test_compare_ranks_classes_without_refitting_nuisances(data):
    table = quick("y ~ t | x | w", data).compare(["constant", "linear"])
    assert list(table.index) == ["linear", "constant"] and table["excess"].iloc[1] == pytest.approx(1, abs=0.4)
    assert 0 < table["std_error"].iloc[1] < 0.3
