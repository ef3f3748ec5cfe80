import pytest
from comparisons import HEAD, comparison, finding

from spbench.history.comparison import MAX_BYTES, read_comparison

RESULT = comparison(finding(), finding("broken", ratio=None, low=None, high=None, reason="née"))
TEXT = RESULT.to_json()
FAULTS = {
    "empty": "",
    r"line \d+": TEXT[:200],
    "not a comparison": "[]",
    "recursion": "[" * 200_000,
    "too large": TEXT + " " * MAX_BYTES,
    "format 2 is newer": '{"format": 2, "cases": 0}',
    "got `bool`.*format": TEXT.replace('"format": 1', '"format": true'),
    "occurs twice": TEXT.replace('"threads": 2', '"threads": 2, "threads": 3'),
    "got `float`.*threads": TEXT.replace('"threads": 2', '"threads": 2.5'),
    "missing.*device": TEXT.replace('"device"', '"devise"'),
    "got `array`.*device": TEXT.replace('"Xeon"', "[]"),
    "<= 1.*confidence": TEXT.replace("0.99", "99"),
    "head.commit": TEXT.replace(HEAD, "@someone"),
    r"cases\[0\].verdict": TEXT.replace('"slower"', '"fine\\n"'),
    r"cases\[0\].ratio": TEXT.replace('"ratio": 1.2', '"ratio": NaN'),
    ">= 0.*ratio": TEXT.replace('"ratio": 1.2', '"ratio": -1'),
    "out of range.*ratio": TEXT.replace('"ratio": 1.2', '"ratio": ' + "9" * 400),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_reads_what_was_written(tmp_path, encoding):
    (tmp_path / "r.json").write_text(TEXT, encoding=encoding, newline="\r\n")
    assert read_comparison(tmp_path / "r.json") == RESULT


def test_a_count_may_be_written_as_a_float(tmp_path):
    (tmp_path / "r.json").write_text(TEXT.replace('"threads": 2', '"threads": 2.0'))
    assert read_comparison(tmp_path / "r.json") == RESULT


@pytest.mark.parametrize("cause", FAULTS)
def test_a_fault_is_one_line_with_the_file_and_the_cause(tmp_path, cause):
    (tmp_path / "r.json").write_text(FAULTS[cause])
    with pytest.raises(ValueError, match=rf"r\.json: .*{cause}") as caught:
        read_comparison(tmp_path / "r.json")
    assert "\n" not in str(caught.value)
