"""One screen on a run: who wins, where sparse stops paying, and what went wrong."""

from collections.abc import Iterator

from rich.text import Text

from ...history.groups import grouped
from ...history.text import printable
from ..overview import AGAINST, OURS, Group, Overview, disturbance, family_of, overview
from ..summary import Section
from .text import STYLES, row, speedup, wrap

_MOST_NAMED = 5
_HEADINGS = {key: f"over {AGAINST[key]}" for key in ("dense", "stock", "rival")}
_LEGEND = (
    "Ours are `prepared`, after spbench.prepare, and `spbench`, on a plain BCOO. Stock JAX is "
    "its fastest sparse format on each case. Each mean covers the cases in which both sides ran, "
    "and leaves out the density sweep."
)


def answer(section: Section, width: int) -> Iterator[Text]:
    found = overview(section.cases, family_of)
    if found.compared:
        yield wrap(found.score, width, "bold")
        yield Text()
    if found.groups:
        yield from _speedups(found.groups, width)
    yield from _crossovers(found, width)
    yield from _losses(found, width)
    yield from faults(section, width)


def _speedups(groups: list[Group], width: int) -> Iterator[Text]:
    names = max(len(printable(group.name)) for group in groups)
    yield Text(row(f"{'Our speed-up':{names + 10}}", list(_HEADINGS.values()), 19), "bold")
    for group in groups:
        label = printable(group.name)
        for impl, speedups in group.speedups.items():
            means = (speedups[key].mean if key in speedups else None for key in _HEADINGS)
            cells = [speedup(mean.speedup, mean.interval) if mean else "-" for mean in means]
            yield Text(row(f"{label:{names}}  {impl:8}", cells, 19))
            label = ""
        if rival := next(iter(group.speedups.values())).get("rival"):
            lines = wrap(f"best rival: {rival.named}", width - names - 2, "dim").split()
            yield from (Text(" " * (names + 2)) + line for line in lines)
    yield wrap(_LEGEND, width, "dim")
    yield Text()


def _crossovers(found: Overview, width: int) -> Iterator[Text]:
    if columns := grouped(found.crossovers, lambda each: each.metric):
        headings = [f"in {metric}" for metric in columns]
        yield Text(row(f"{'Dense takes over at a density of':34}", headings, 20), "bold")
    elif found.groups:
        yield wrap("Where sparse stops paying: this run has no density sweep.", width, "dim")
    for operation, own in grouped(found.crossovers, lambda each: each.operation).items():
        label = printable(operation)
        for impl in OURS:
            if cells := {each.metric: each.short for each in own if each.impl == impl}:
                name = f"{label:20} from {impl:8}"
                yield Text(row(name, [cells.get(metric, "-") for metric in columns], 20))
                label = ""
    for each in found.takeovers:
        yield wrap(f"In {each.operation}, sparse beats dense from {each.words}.", width)
    if found.groups:
        yield Text()


def _losses(found: Overview, width: int) -> Iterator[Text]:
    if not found.losses:
        return
    more = f", the worst {_MOST_NAMED} of {len(found.losses)}" * (len(found.losses) > _MOST_NAMED)
    yield Text(f"Where we lose{more}", "bold")
    for loss in found.losses[:_MOST_NAMED]:
        lead = speedup(loss.lead.value, loss.lead.interval)
        yield wrap(f"{loss.case}: {loss.rival.impl} is {lead} as fast as {loss.ours.impl}", width)
    yield Text()


def faults(section: Section, width: int) -> Iterator[Text]:
    results = [result for case in section.cases for result in case.results]
    ok_first = sorted(section.statuses, key=lambda status: (status != "ok", status))
    counts = ", ".join(f"{section.statuses[status]} {status}" for status in ok_first)
    yield wrap(f"Results: {counts}.", width)
    faulty = ((c, r) for c in section.cases for r in c.results if r.status in STYLES)
    rivals = grouped((p for p in faulty if not p[1].own), lambda p: (p[1].impl, p[1].status))
    if listed := [
        f"{impl} {status} on {first.case}" + f" and {len(rest)} more" * bool(rest)
        for (impl, status), ((first, _), *rest) in rivals.items()
    ]:
        yield wrap(f"Of the rivals: {'; '.join(listed)}.", width)
    if warning := disturbance(results):
        yield wrap(warning, width, "yellow")
    for status, style in STYLES.items():
        ours = section.ours_with(status)
        for case, result in ours[:_MOST_NAMED]:
            yield wrap(f"{status.upper()}: {result.impl} on {case.case}", width, style)
        if more := len(ours[_MOST_NAMED:]):
            yield wrap(f"{status.upper()}: {more} more", width, style)
