import pytest

from orthostat.report.numbers import number, p_value


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (8049.3, 1149, "8,049"),
        (0.13249, 0.055, "0.132"),
        (-0.0001, 0.3, "0.00"),
        (12.3456, None, "12.3"),
        (3e-12, 1e-12, "3.00e-12"),
    ],
)
def test_precision_follows_the_standard_error(value, error, text):
    assert number(value, error) == text and p_value(1e-9) == "<0.001"
