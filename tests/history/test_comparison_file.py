import pytest
from comparisons import HEAD, comparison, finding

from spbench.history.comparison_file import MAX_BYTES, read_comparison

RESULT = comparison(finding(), finding("broken", ratio=None, low=None, high=None, reason="née"))
TEXT = RESULT.to_json()
FAULTS = {
    "empty": "",
    "not JSON at line": TEXT[:200],
    "not a comparison": "[]",
    "nested too deeply": "[" * 200_000,
    "too large": TEXT + " " * MAX_BYTES,
    "format 2 is newer": '{"format": 2, "cases": 0}',
    "format is true": TEXT.replace('"format": 1', '"format": true'),
    "occurs twice": TEXT.replace('"threads": 2', '"threads": 2, "threads": 3'),
    "threads is 2.5": TEXT.replace('"threads": 2', '"threads": 2.5'),
    "device is missing": TEXT.replace('"device"', '"devise"'),
    "device is a list": TEXT.replace('"Xeon"', "[]"),
    "confidence is 99": TEXT.replace("0.99", "99"),
    "head.commit is": TEXT.replace(HEAD, "@someone"),
    r"cases\[0\].verdict is": TEXT.replace('"slower"', '"fine\\n"'),
    "ratio is NaN": TEXT.replace('"ratio": 1.2', '"ratio": NaN'),
    "ratio is -1": TEXT.replace('"ratio": 1.2', '"ratio": -1'),
    "ratio is 999": TEXT.replace('"ratio": 1.2', '"ratio": ' + "9" * 400),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_reads_what_was_written(tmp_path, encoding):
    (tmp_path / "r.json").write_text(TEXT, encoding=encoding, newline="\r\n")
    assert read_comparison(tmp_path / "r.json") == RESULT


@pytest.mark.parametrize("cause", FAULTS)
def test_a_fault_is_one_line_with_the_file_and_the_cause(tmp_path, cause):
    (tmp_path / "r.json").write_text(FAULTS[cause])
    with pytest.raises(ValueError, match=rf"r\.json: .*{cause}") as caught:
        read_comparison(tmp_path / "r.json")
    assert "\n" not in str(caught.value)
