import pytest

from spbench.history import units


@pytest.mark.parametrize(
    ("show", "value", "text"),
    [
        (units.seconds, 1.234e-7, "123 ns"),
        (units.seconds, 9.996e-6, "10.0 us"),
        (units.seconds, 999.7e-6, "1.00 ms"),
        (units.seconds, 4321, "4321 s"),
        (units.size, 0, "0 B"),
        (units.size, 1010, "0.99 KiB"),
        (units.size, 3.5 * 2**30, "3.50 GiB"),
        (units.ratio, 0.00123, "0.0012x"),
        (units.ratio, 0.5, "0.50x"),
        (units.ratio, 1234.4, "1234x"),
    ],
)
def test_figures(show, value, text):
    assert show(value) == text
