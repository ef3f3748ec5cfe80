"""The result of `spbench compare`, and its JSON file.

`format` is 1. The top level has `base` and `head` (`commit`, `jax`, `jaxlib`, and `working_tree` if
that was measured), the `project`'s name unless it is spbench, the hardware, and the `arguments`
that repeat the run. `failure` is there if the commits could not be judged, and says why. `cases` is
a list of findings with these keys:

- `case`, `impl`, `metric`, `verdict`: the first three are unique together.
- `ratio`, `low`, `high`: head over base, and its interval; or null.
- `base`, `head`: the medians, in seconds or bytes, or a benchmark's own numbers; or null.
- `evidence`: `status`, `identical`, `exact` or `paired`.
- `pairs`, `cores`, `margin`, `timer`, `reason`: how it was measured, or why it was not.
- `base_backend`, `head_backend`: the back end that ran on each side.
- `explanation`: what differs between the sides, if the finding is a change.
- `trace`: the traceback of a fault on the head.
"""

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated, Literal, get_args

import msgspec

from ..errors import Refused
from .groups import grouped

FORMAT = 1
MAX_BYTES = 16 * 2**20
# Left out when they are empty.
_OPTIONAL = (
    "project",
    "failure",
    "trace",
    "explanation",
    "timer",
    "base_backend",
    "head_backend",
    "working_tree",
)

# `fixed` and `new` are found only in files from before `not-compared`.
Word = Literal[
    "broken",
    "removed",
    "slower",
    "accepted",
    "not-compared",
    "changed",
    "faster",
    "fixed",
    "new",
    "inconclusive",
    "unchanged",
]
VERDICTS: tuple[Word, ...] = get_args(Word)
REGRESSIONS = VERDICTS[:3]

_Amount = Annotated[float, msgspec.Meta(ge=0, le=sys.float_info.max)]
_Figure = Annotated[float, msgspec.Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
_Count = Annotated[int, msgspec.Meta(ge=0, le=sys.maxsize)]
_Share = Annotated[float, msgspec.Meta(ge=0, le=1)]


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """The verdict on one metric of one implementation. For memory, `slower` means more.

    `evidence` is "status" (it did not run rightly on both sides), "identical" (the commits differ
    in nothing that could run or be read), "exact" (a count) or "paired" (measured). `ratio` is head
    over base, and `low` to `high` its interval; any of the numbers may be None. `cores` is "one" or
    "all" for measurements on a CPU. `margin` is the relative change that `unchanged` rules out.
    """

    case: str
    impl: str
    metric: str
    verdict: Word
    evidence: Literal["status", "identical", "exact", "paired"]
    ratio: _Amount | None = None
    low: _Amount | None = None
    high: _Amount | None = None
    base: _Figure | None = None
    head: _Figure | None = None
    pairs: _Count = 0
    cores: Literal["", "one", "all"] = ""
    margin: _Amount | None = None
    reason: str = ""
    trace: str = ""  # Of a fault on the head.
    explanation: str = ""  # What differs between the sides, in up to three lines.
    timer: str = ""  # For a time on an accelerator, "device" or "wall".
    base_backend: str = ""
    head_backend: str = ""

    @property
    def basis(self) -> str:
        """The evidence in words."""
        where = {"one": " on one core", "all": " on all cores"}.get(self.cores, "")
        where += {"device": " by the device's clock", "wall": " by the wall clock"}.get(
            self.timer, ""
        )
        return (
            f"{self.pairs:.6g} pair{'s' * (self.pairs > 1)}{where}" if self.pairs else self.evidence
        )


@dataclass(frozen=True, kw_only=True)
class Compared:
    commit: Annotated[str, msgspec.Meta(pattern=r"^([0-9a-f]{7,64})?\Z")]
    jax: str
    jaxlib: str
    working_tree: bool = False

    def name(self, digits: int) -> str:
        return "the working tree" if self.working_tree else self.commit[:digits] or "the suite"


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """`arguments` are those after `spbench compare` that repeat it."""

    project: str = ""  # Its name, unless the suite is spbench's own.
    base: Compared
    head: Compared
    machine: str
    platform: str
    device: str
    threads: _Count
    started: str
    seconds: _Amount
    false_alarm_rate: _Share
    confidence: _Share
    arguments: list[str]
    failure: str = ""  # Why it could not be judged, if it could not.
    cases: list[Verdict] = field(default_factory=list)

    @property
    def regressions(self) -> list[Verdict]:
        return [finding for finding in self.cases if finding.verdict in REGRESSIONS]

    def to_json(self) -> str:
        document = asdict(
            self, dict_factory=lambda pairs: {k: v for k, v in pairs if v or k not in _OPTIONAL}
        )
        return json.dumps({"format": FORMAT, **document}, indent=1, allow_nan=False) + "\n"


def explanations(findings: Sequence[Verdict]) -> list[tuple[Verdict, int]]:
    """One finding for each explanation, the worst first, and how many other benchmarks share it."""
    told = sorted(findings, key=lambda f: (f.metric != "time", -(f.ratio or sys.float_info.max)))
    leads = grouped((f for f in told if f.explanation), lambda f: (f.case, f.impl))
    shared = grouped((found[0] for found in leads.values()), lambda f: f.explanation)
    return [(found[0], len(found) - 1) for found in shared.values()]


def read_comparison(path: Path) -> Comparison:
    """What `to_json` wrote. A pull request may have written the file, so nothing is trusted."""
    with path.open("rb") as file:
        raw = file.read(MAX_BYTES + 1)
    if len(raw) > MAX_BYTES:
        raise Refused(f"{path}: over {MAX_BYTES >> 20} MiB, too large for a comparison.")
    try:
        document = json.loads(raw, object_pairs_hook=_plain_object)
        version = msgspec.convert(document, _Versioned).format
        if version <= FORMAT:
            return msgspec.convert(document, Comparison)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        cause = " ".join(str(error).split())[:200] if raw.strip() else "the file is empty"
        raise Refused(
            f"{path}: not a comparison: {cause}. Write one with 'spbench compare --json FILE'."
        ) from None
    raise Refused(
        f"{path}: format {version} is newer than this spbench's {FORMAT}. Upgrade spbench."
    )


class _Versioned(msgspec.Struct):
    format: Annotated[int, msgspec.Meta(ge=1)]


def _plain_object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """Other tools may write a count as 2.0. A repeated key could mean either of its values."""
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a key occurs twice in one object")
    whole = {k: int(v) for k, v in pairs if isinstance(v, float) and v.is_integer() and v < 2**53}
    return found | whole
