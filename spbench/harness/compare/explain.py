"""What differs between the two sides of a finding, in three lines at most."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ...history import units
from ...history.comparison import Verdict
from ...history.groups import grouped
from ..scheduler import Entry, Loaded, Scheduler, Task
from .matchups import Matchup, in_rounds

_MOST_PROFILED = 6
_MOST_NAMED = 4
_COSTLY = (
    "sort",
    "dot",
    "convolution",
    "fft",
    "while",
    "scatter",
    "gather",
    "reduce",
    "all-gather",
)
_GLUE = ("fusion", "broadcast", "convert", "copy", "compare", "select", "iota", "reshape")
_EXPLAINED = ("slower", "faster", "broken")

_HotSpots = Mapping[str, Mapping[str, float]]


def explained(
    scheduler: Scheduler, findings: Sequence[Verdict], matchups: Mapping[tuple[str, str], Matchup]
) -> list[Verdict]:
    """And with the back end that ran on each side."""
    slower = [f for f in findings if f.verdict == "slower" and f.metric == "time"]
    worst = sorted(slower, key=lambda finding: -(finding.ratio or 0))[:_MOST_PROFILED]
    for cores, found in grouped(worst, lambda finding: finding.cores).items():
        tasks = [Task(matchups[f.case, f.impl].entries, hot_spots=True) for f in found]
        scheduler.run(in_rounds(tasks, pinned=cores == "one"))

    def explain(finding: Verdict) -> Verdict:
        matchup = matchups[finding.case, finding.impl]
        base, head = matchup.base, matchup.head
        lines = [_dependencies(base, head)]
        if finding.verdict in ("slower", "faster") and finding.metric != "import":
            lines = [" ".join(filter(None, [*lines, *_circumstances(base.loaded, head.loaded)]))]
            if not _repeats_work(base.loaded, head.loaded):
                other_jax = base.side.described["jax"] != head.side.described["jax"]
                lines.append(_programs(base.loaded, head.loaded, other_jax))
        if finding in worst and base.hot_spots and head.hot_spots:
            lines.append(_where(finding, base.hot_spots, head.hot_spots))
        return replace(
            finding,
            explanation="\n".join(filter(None, lines)) if finding.verdict in _EXPLAINED else "",
            base_backend=base.loaded.backend,
            head_backend=head.loaded.backend,
        )

    return list(map(explain, findings))


def _dependencies(base: Entry, head: Entry) -> str:
    if base.side.failure or head.side.failure:
        return ""
    old, new = (x.side.versions | {"Python": x.side.described["python"]} for x in (base, head))
    changed = [
        f"{name} {old.get(name, 'none')} -> {new.get(name, 'none')}"
        for name in sorted(old | new, key=lambda name: name != "jax")
        if old.get(name) != new.get(name)
    ]
    return f"Dependencies: {_some(changed)}." if changed else ""


def _circumstances(base: Loaded, head: Loaded) -> Iterator[str]:
    if head.as_is and base.set_up_seconds and not head.set_up_seconds:
        yield "The head no longer donates its arguments."
    if base.backend != head.backend:
        yield f"Back end: {base.backend} -> {head.backend}."
    if head.compilations > base.compilations:
        yield f"The head {head.recompiles}"
    elif head.compilations < base.compilations:
        yield f"Compilations in each call: {base.compilations} -> {head.compilations}."
    elif again := _compiled_again(base, head):
        counts = (f"{x} {head.compiled[x]} times, not {base.compiled[x]}" for x in again)
        yield f"The head compiles {_some(list(counts))}."
    if traced := _traced_again(base, head):
        yield f"The head traces {_some(traced)} again on every call, and compiles nothing for it."


def _compiled_again(base: Loaded, head: Loaded) -> list[str]:
    """Older JAX does not say which function it compiles."""
    named = (name for name in base.compiled if name not in ("", "a function"))
    return [name for name in named if head.compiled.get(name, 0) > base.compiled[name]]


def _traced_again(base: Loaded, head: Loaded) -> list[str]:
    """The outermost first, whose trace ends last."""
    more = Counter(head.retraces) - Counter(base.retraces)
    return [] if base.compilations else list(reversed(more))


def _repeats_work(base: Loaded, head: Loaded) -> bool:
    """Whether the programs differ only in how often they were made, so counts would mislead."""
    old, new = ({x.partition(" ")[0] for x in side.anatomy["operations"]} for side in (base, head))
    again = head.compilations > base.compilations or _compiled_again(base, head)
    return bool(again or _traced_again(base, head)) and new <= {*old, *_GLUE}


def _programs(base: Loaded, head: Loaded, other_jax: bool) -> str:
    old, new = base.anatomy, head.anatomy
    if not (old["digest"] or new["digest"]):
        return "Neither side compiles a program."
    if old["digest"] == new["digest"] and other_jax:
        return "The optimised HLO is the same, so the change is in code generation or the runtime."
    if old["digest"] == new["digest"]:
        return "The compiled programs are the same" + (
            ", but the native code that they call may differ." if new["native"] else "."
        )
    shaped = [Counter(side["operations"]) for side in (old, new)]
    plain = [Counter(name.partition(" ")[0] for name in side.elements()) for side in shaped]
    parts = []
    if came_or_went := _differences(*plain) or _differences(*shaped):
        parts.append(_some(came_or_went))
    if old["loops"] != new["loops"] and len(old["loops"]) == len(new["loops"]):
        counts = (f"{a} -> {b}" for a, b in zip(old["loops"], new["loops"], strict=True) if a != b)
        parts.append(f"loop iterations {_some(list(counts))}")
    text = "; ".join(parts) or "the same operations, with other constants or settings"
    if base.temp_bytes != head.temp_bytes:
        text += f"; scratch {units.size(base.temp_bytes)} -> {units.size(head.temp_bytes)}"
    return f"Optimised HLO: {text}."


def _differences(old: Counter[str], new: Counter[str]) -> list[str]:
    """The costly kinds come first, then those that came or went altogether, and the glue last."""
    changes = {name: new[name] - old[name] for name in old | new if new[name] != old[name]}

    def rank(name: str) -> tuple[bool, bool, bool, int]:
        kind = name.partition(" ")[0]
        return (
            kind not in _COSTLY,
            kind in _GLUE,
            bool(old[name] and new[name]),
            -abs(changes[name]),
        )

    order = sorted(changes, key=rank)
    return [f"{changes[name]:+} {name.strip()}" for name in order]


def _where(finding: Verdict, base: _HotSpots, head: _HotSpots) -> str:
    extra = (finding.head or 0) - (finding.base or 0)
    in_kernels = sum(head["kernels"].values()) - sum(base["kernels"].values())
    # Profiles are noisier than the verdict, so a small share of the change names nothing.
    for kind, words in (("kernels", "Kernel"), ("python", "Python function")):
        old, new = base[kind], head[kind]
        name = max(new, key=lambda name: new[name] - old.get(name, 0), default="")
        is_here = kind == "python" or in_kernels > extra / 3
        if name and is_here and new[name] - old.get(name, 0) > extra / 5:
            before = units.seconds(old[name]) if name in old else "absent"
            return f"{words} {name}: {before} -> {units.seconds(new[name])} a call, when profiled."
    if finding.cores == "all":
        return "It shows on all cores, which points at threading."
    return "A profile shows no one kernel or function that grew."


def _some(items: Sequence[str]) -> str:
    more = f" and {len(items) - _MOST_NAMED} more" if items[_MOST_NAMED:] else ""
    return ", ".join(items[:_MOST_NAMED]) + more
