"""A comparison as GitHub Markdown."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate

from ...history import units
from ...history.comparison import REGRESSIONS, VERDICTS, Comparison, Verdict, explanations
from ...history.groups import grouped
from ...history.regressions.accepted import DEFAULT_FILE, entries_for
from ...history.text import printable

# GitHub's limit is in characters. Bytes of UTF-8 are never fewer, however it counts those.
MAX_BYTES = 65_536

_RESERVED_BYTES = 1_500  # For the folds, the tables' headings, the note of omissions and a marker.
_UNFOLDED_ROWS = 15
_MOST_DETAILS = 3
_MAX_TEXT = 300
_MAX_BLOCK = 2_000
_OPEN = ("accepted", "not-compared", "inconclusive")
_MEMORY = {"temp_bytes": "temp", "peak_bytes": "peak"}

_Index = Mapping[tuple[str, str, str], Verdict]


def render_comment(result: Comparison) -> str:
    """Regressions in the open and the rest folded. The mildest rows go when space runs out."""
    findings = sorted(result.cases, key=_urgency)
    index = {(f.case, f.impl, f.metric): f for f in findings}
    advice = f"If a slowdown is meant, add its entry to `{DEFAULT_FILE}`, with a reason:"
    entries = fenced(advice, "toml", entries_for(result).split("\n"))
    headline, footer = (
        _headline(result),
        "\n\n".join([*_details(findings), *entries, _footer(result)]),
    )

    room = MAX_BYTES - _RESERVED_BYTES - len((headline + footer).encode())
    rows = fitting([_row(finding, index) for finding in findings], room, "\n")

    heading = (
        f"| Verdict | Case | Metric | Ratio | {result.confidence * 100:.3g}% interval "
        "| Base → head | Memory | Evidence |\n|---|---|---|--:|--:|--:|---|---|"
    )
    blocks = [headline]
    for title, places in grouped(range(len(rows)), lambda n: _section(findings[n], n)).items():
        table = "\n".join([heading, *(rows[n] for n in places)])
        fold = f"<details><summary>{title} ({len(places)})</summary>\n\n{table}\n\n</details>"
        blocks.append(fold if title else table)
    if left_out := findings[len(rows) :]:
        blocks.append(
            f"**Left out to fit GitHub's limit:** {_tally(left_out)}. The JSON file has them all."
        )
    return "\n\n".join([*blocks, footer]) + "\n"


def render_absence(kind: str, commit: str) -> str:
    """For a run that left no result, in place of what an earlier one said."""
    return (
        f"### 🔴 Performance on {code(kind)}: the commits could not be judged\n\n"
        f"The run for {code(commit[:10])} left no valid result. Its log says why.\n"
    )


def fitting(texts: list[str], room: int, separator: str) -> list[str]:
    """As many of the first texts as fit into `room` bytes, each with its separator."""
    ends = accumulate(len((text + separator).encode()) for text in texts)
    return [text for text, end in zip(texts, ends, strict=True) if end <= room]


def code(text: str) -> str:
    """Any text as a code span, the one place where GitHub makes no mention, link or emoji.

    Backslashes would not do: GitHub looks for those after it has resolved the escapes.
    """
    line = printable(text)
    # Its parser gives up on a span with very long delimiters.
    line = re.sub(r"`{9,}", lambda run: r"\x60" * len(run[0]), line)
    if len(line) > _MAX_TEXT:
        line = line[:_MAX_TEXT] + "..."
    ticks = "`" * (1 + max(map(len, re.findall(r"`+", line)), default=0))
    pad = " " if "`" in line else ""
    return f"{ticks}{pad}{line}{pad}{ticks}" if line else ""


def fenced(title: str, language: str, lines: Sequence[str]) -> list[str]:
    """Nothing for lines that could close the fence, or are too long: cut short, they mislead."""
    text = "\n".join(lines)
    safe = all(line.isprintable() and not line.lstrip().startswith("`") for line in lines)
    return [title, f"```{language}\n{text}\n```"] if safe and 0 < len(text) <= _MAX_BLOCK else []


def _urgency(finding: Verdict) -> tuple[int, int, float]:
    # An open question matters more than good news, should only one of them fit.
    group = 0 if finding.verdict in REGRESSIONS else 1 if finding.verdict in _OPEN else 2
    ratio = 1.0 if finding.ratio is None else finding.ratio
    return group, VERDICTS.index(finding.verdict), ratio if finding.verdict == "faster" else -ratio


def _section(finding: Verdict, position: int) -> str:
    if finding.verdict in REGRESSIONS:
        return "" if position < _UNFOLDED_ROWS else "More regressions"
    titles = {
        "accepted": "Accepted",
        "not-compared": "Not compared",
        "changed": "The benchmarks' own numbers that changed",
        "inconclusive": "Inconclusive",
        "unchanged": "Unchanged",
    }
    return titles.get(finding.verdict, "Improved or new")


def _headline(result: Comparison) -> str:
    undecided = sum(finding.verdict == "inconclusive" for finding in result.cases)
    left_out = sum(finding.verdict == "not-compared" for finding in result.cases)
    if count := len(result.regressions):
        sign, verdict = "🔴", f"{count} regression{'s' * (count > 1)}"
    elif result.failure:
        sign, verdict = "🔴", "the commits could not be judged"
    elif left_out:
        sign, verdict = "🟡", f"{left_out} benchmark{'s' * (left_out > 1)} not compared"
    elif undecided:
        sign, verdict = "🟡", f"{undecided} of {len(result.cases)} findings inconclusive"
    elif result.cases:
        sign, verdict = "🟢", "no regressions"
    else:
        sign, verdict = "🟡", "nothing was compared"
    name = code(result.project) or "spbench"
    lines = [f"### {sign} {name} on {code(result.platform)}: {verdict}"]
    lines += filter(None, [code(result.failure)])
    if result.cases:
        caution = " An inconclusive finding may hide a regression." if undecided else ""
        lines.append(f"{_tally(result.cases)}.{caution}")
    return "\n\n".join(lines)


def _tally(findings: Sequence[Verdict]) -> str:
    counts = Counter(_word(finding) for finding in sorted(findings, key=_urgency))
    return ", ".join(f"{count} {word}" for word, count in counts.items())


def _word(finding: Verdict) -> str:
    words = {"slower": "more memory", "faster": "less memory"} if finding.metric in _MEMORY else {}
    if finding.metric == "compilations":
        words = {"slower": "compiles more", "faster": "compiles less"}
    return words.get(finding.verdict, finding.verdict)


def _row(finding: Verdict, index: _Index) -> str:
    bold = "**" if finding.verdict in REGRESSIONS else ""
    interval = ""
    if finding.low is not None and finding.high is not None:
        interval = f"{_ratio(finding.low)} to {_ratio(finding.high)}"
    cells = (
        f"{bold}{_word(finding)}{bold}",
        f"{code(finding.case)} {code(finding.impl)}",
        code(finding.metric),
        "" if finding.ratio is None else f"{bold}{_ratio(finding.ratio)}x{bold}",
        interval,
        _change(finding),
        _memory(finding, index),
        code(finding.reason) or finding.basis,
    )
    # A table is split into cells before code spans are looked for.
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def _ratio(value: float) -> str:
    if 100 <= value < 1e6:
        return f"{value:.0f}"
    return f"{value:.3f}" if 0.01 <= value < 10 else f"{value:.3g}"


def _change(finding: Verdict) -> str:
    if finding.base is None and finding.head is None:
        return ""
    sides = finding.base, finding.head
    base, head = ("?" if x is None else units.of_metric(x, finding.metric) for x in sides)
    return base if base == head else f"{base} → {head}"


def _memory(finding: Verdict, index: _Index) -> str:
    """What became of the same implementation's memory, beside its run time."""
    if finding.metric != "time":
        return ""
    parts = []
    for metric, name in _MEMORY.items():
        if other := index.get((finding.case, finding.impl, metric)):
            doubt = " (inconclusive)" if other.verdict == "inconclusive" else ""
            change = _change(other)
            parts.append(f"{name} {change}{doubt}" if change else f"{name} {_word(other)}")
    return ", ".join(parts)


def _details(findings: Sequence[Verdict]) -> Iterator[str]:
    """The first few explanations and tracebacks, and what compiles on every call on both sides."""
    regressions = [finding for finding in findings if finding.verdict in REGRESSIONS]
    for first, others in explanations(regressions)[:_MOST_DETAILS]:
        title = f"Why {code(first.case)} {code(first.impl)}{f' and {others} more' * bool(others)}:"
        lines = first.explanation.splitlines()[:3]
        yield "\n".join([title, *(f"- {code(line)}" for line in lines)])
    traces = grouped((f for f in findings if f.trace), lambda finding: finding.trace)
    for trace, (first, *_) in list(traces.items())[:_MOST_DETAILS]:
        lines = trace[-_MAX_BLOCK:].split("\n")
        yield from fenced(f"{code(first.case)} {code(first.impl)}:", "text", lines)
    standing = (f for f in findings if f.metric == "compilations" and f.verdict == "unchanged")
    for finding in [f for f in standing if f.reason][:_MOST_DETAILS]:
        yield f"On both sides, {code(finding.case)} {code(finding.reason)}"


def _footer(result: Comparison) -> str:
    base, head = (
        f"{code(side.name(10))} (jax {code(side.jax)}, jaxlib {code(side.jaxlib)})"
        for side in (result.base, result.head)
    )
    facts = (
        f"Head {head} against base {base}, on {code(result.device)} with {result.threads:.6g} "
        f"thread{'s' * (result.threads != 1)} (machine {code(result.machine)}), in "
        f"{result.seconds:.5g} s. The chance of any false alarm is held to "
        f"{result.false_alarm_rate * 100:.3g}%."
    )
    if not result.machine:  # It did not get as far as running.
        facts = f"Head {code(result.head.name(10))} against base {code(result.base.name(10))}."
    command = shlex.join(["spbench", "compare", *result.arguments])
    if blocks := fenced(f"{facts} To reproduce:", "sh", [command]):
        return "\n\n".join(blocks)
    return f"{facts} The command is left out: see `arguments` in the JSON file."
