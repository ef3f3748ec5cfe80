"""The result of `spbench compare`, and its JSON file."""

import json
from dataclasses import asdict, dataclass, field

FORMAT = 1
VERDICTS = ("broken", "removed", "slower", "faster", "fixed", "new", "inconclusive", "unchanged")
REGRESSIONS = VERDICTS[:3]


@dataclass(frozen=True, kw_only=True)
class Finding:
    """The verdict on one metric of one implementation. For memory, `slower` means more.

    `evidence` is "status" (it did not run rightly on both sides), "identical" (nothing that it
    depends on changed), "exact" (a count) or "paired" (measured). `ratio` is head over base, and
    `low` to `high` its interval; any of the numbers may be None. `cores` is "one" or "all" for
    measurements on a CPU. `margin` is the relative change that `unchanged` rules out.
    """

    case: str
    impl: str
    metric: str
    verdict: str
    evidence: str
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    base: float | None = None
    head: float | None = None
    pairs: int = 0
    cores: str = ""
    margin: float | None = None
    reason: str = ""


@dataclass(frozen=True, kw_only=True)
class Side:
    commit: str
    jax: str
    jaxlib: str


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """`arguments` are those after `spbench compare` that repeat it."""

    base: Side
    head: Side
    machine: str
    platform: str
    device: str
    threads: int
    started: str
    seconds: float
    false_alarm_rate: float
    confidence: float
    arguments: list[str]
    cases: list[Finding] = field(default_factory=list)

    @property
    def regressions(self) -> list[Finding]:
        return [finding for finding in self.cases if finding.verdict in REGRESSIONS]

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, **asdict(self)}, indent=1, allow_nan=False) + "\n"
