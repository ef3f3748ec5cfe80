"""Comments are rendered with cmark-gfm, GitHub's own parser."""

import random
import re
import shlex
from xml.etree import ElementTree

import cmarkgfm
import pytest
from comparisons import HEAD, comparison, finding

from spbench.history.comparison import VERDICTS, Compared
from spbench.history.text import printable
from spbench.report.github.markdown import MAX_BYTES, render_comment

HOSTILE = [
    *("@octocat", "#1", "GH-1", "a/b#1", "www.example.com", "http://example.com", "a@example.com"),
    *(":tada:", "$x$", "$`x`$", "$$", "<b>", "</details>", "</code>", "<!--", "-->", "&amp;"),
    *("[a](b)", "![a](b)", "[^1]", "`", "``", "```", "~~~", "|", "\\|", "\\", "**", "_", "'", '"'),
    *("\n", "\n\n", "\r", " ", "\t", "\0", "\x1b[2J", "\u202e", "\u2028", "\ud800", "# ", "é"),
]


def parse(result):
    html = cmarkgfm.github_flavored_markdown_to_html(
        render_comment(result), options=cmarkgfm.Options.CMARK_OPT_UNSAFE
    )
    return ElementTree.fromstring(f"<root>{html}</root>")


def rows(table):
    return [["".join(cell.itertext()) for cell in row] for row in table.findall("tbody/tr")]


def with_text(text):
    side = Compared(commit=HEAD, jax=text, jaxlib=text)
    names = dict.fromkeys(("case", "impl", "metric", "reason"), text)
    hardware = dict.fromkeys(("machine", "platform", "device", "started"), text)
    findings = (finding(verdict, **names) for verdict in ("broken", "unchanged"))
    return comparison(*findings, base=side, head=side, arguments=["a"], **hardware)


def outside_code(page):
    """All that GitHub searches for mentions, references, emoji and maths, with the structure."""
    for element in page.iter("code"):
        element.text = ""
    return ElementTree.tostring(page)


def hostile_texts():
    rng = random.Random(0)
    return HOSTILE + ["".join(rng.choices(HOSTILE, k=rng.randint(2, 9))) for _ in range(500)]


def test_regressions_come_first_and_the_rest_is_folded():
    page = parse(
        comparison(
            finding("unchanged", case="calm"),
            finding(cores="one"),
            finding(metric="temp_bytes", ratio=2, base=1024, head=2048),
            finding("broken", case="bad", reason="wrong"),
        )
    )
    assert "".join(page[0].itertext()) == "🔴 spbench on cpu: 3 regressions"
    shown = rows(page.find("table"))
    assert [row[0] for row in shown] == ["broken", "more memory", "slower"]
    assert shown[2][3:] == [
        *("1.200x", "1.150 to 1.250", "1.00 ms → 1.20 ms"),
        *("temp 1.00 KiB → 2.00 KiB", "8 pairs on one core"),
    ]
    assert [row[1] for row in rows(page.find("details/table"))] == ["calm spbench"]
    assert "on Xeon with 2 threads" in "".join(page.itertext())


@pytest.mark.parametrize(
    ("verdicts", "headline"),
    [
        (["unchanged", "faster"], "🟢 spbench on `cpu`: no regressions"),
        (["faster", "inconclusive"], "🟡 spbench on `cpu`: 1 of 2 findings inconclusive"),
        (["removed", "inconclusive"], "🔴 spbench on `cpu`: 1 regression"),
        ([], "🟡 spbench on `cpu`: nothing was compared"),
    ],
)
def test_headline(verdicts, headline):
    assert render_comment(comparison(*map(finding, verdicts))).startswith(f"### {headline}\n")


def test_hostile_text_stays_inside_its_code_span():
    plain = parse(with_text("plain"))
    spans = sum(element.text == "plain" for element in plain.iter("code"))
    expected = outside_code(plain)
    for text in filter(printable, hostile_texts()):
        page = parse(with_text(text))
        if "`" * 9 not in text:
            assert [e.text for e in page.iter("code")].count(printable(text)) == spans, text
        assert outside_code(page) == expected, text
    for text in ("`" * 200, "x" * 299 + "\\|`@a", "x" * 295 + "`" * 8):
        assert outside_code(parse(with_text(text))) == expected, text


def test_the_command_is_exact_or_left_out():
    for text in hostile_texts():
        page = parse(comparison(arguments=[text]))
        if text.isprintable():
            assert shlex.split(page.find("pre/code").text) == ["spbench", "compare", text]
            assert [element.tag for element in page] == ["h3", "p", "pre"]
        else:
            assert "The command is left out" in "".join(page[-1].itertext())


@pytest.mark.parametrize("name", ["short", "😀" * 5000], ids=["short", "long"])
def test_a_huge_result_fits_and_counts_what_it_left_out(name):
    cases = [finding(verdict, case=f"{n}{name}") for n in range(150) for verdict in VERDICTS]
    result = comparison(*cases, machine=name, device=name, arguments=[name[:1900]])
    text = render_comment(result)
    assert MAX_BYTES * 0.9 < len(text.encode()) < MAX_BYTES - 100
    shown = [row for table in parse(result).iter("table") for row in rows(table)]
    note = re.search(r"Left out to fit.*", text)[0]
    assert len(shown) + sum(map(int, re.findall(r"\d+", note))) == len(cases)
    assert shown[0][0] == "broken"
    assert "150 unchanged" in note
