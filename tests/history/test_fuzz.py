"""Seeded damage to the small text formats: each one reads, or is refused by name."""

import random
import re

import pytest
from comparisons import comparison, finding

from spbench.history.comparison import read_comparison
from spbench.history.regressions.accepted import read_accepted
from spbench.report.github.markdown import render_comment

ACCEPTED = '[[accepted]]\ncommit = "3f2a9c1d77be"\ncases = ["a", "b"]\nreason = "Checked."\n'
COMPARISON = comparison(finding(), finding("broken", ratio=None, low=None, high=None)).to_json()
VALUES = ["null", "true", "0", "-1", "1e308", "5e-324", "9" * 5000, '""', '"\\ud800"', "[]", "{}"]


def damaged(text, rng):
    if rng.random() < 0.7:
        value = rng.choice(list(re.finditer(r'(?<=[:=] )("[^"]*"|[\w.+-]+)', text)))
        return (text[: value.start()] + rng.choice(VALUES) + text[value.end() :]).encode()
    data = bytearray(text.encode())
    start = rng.randrange(len(data))
    data[start : start + rng.randrange(4)] = rng.randbytes(rng.randrange(3))
    return data


@pytest.mark.parametrize(
    ("text", "read"),
    [(ACCEPTED, read_accepted), (COMPARISON, lambda path: render_comment(read_comparison(path)))],
    ids=["accepted", "comparison"],
)
def test_a_fuzzed_file_is_read_or_refused_by_name(tmp_path, text, read):
    rng, path, refusals = random.Random(0), tmp_path / "input", []
    for _ in range(600):
        path.write_bytes(damaged(text, rng))
        try:
            read(path)
        except ValueError as error:
            refusals.append(str(error))
    assert 0 < len(refusals) < 600
    assert [message for message in refusals if not message.startswith(f"{path}: ")] == []
