"""One round: a fresh process for each side, which measure the open questions together."""

import hashlib
import math
import os
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ...history.groups import grouped
from ..case import Contender
from ..faults import Fault
from ..profiles import Profile
from ..project import Project
from ..workers.measure import peak
from ..workers.turns import take_turns
from ..workers.worker import Worker
from .builds import Build
from .evidence import Outcome, Question

BASE, HEAD = 0, 1

# Slow calls get as few as an eighth of the blocks, to stay near this time.
_SECONDS_A_SIDE = 0.03
# A longer block hardly notices that the other side had the caches before it.
_WARM_BELOW_SECONDS = 0.002
# Resident memory moves by some pages from call to call.
_LEAST_PEAK_BYTES = 2**20

# For each metric, each side's readings.
Readings = dict[str, dict[int, list[float]]]


class SideFault(Exception):
    """A side stopped giving right answers while it was being measured."""

    def __init__(self, side: int, fault: Fault) -> None:
        self.side, self.fault = side, fault


@dataclass
class Stage:
    """The two builds, and where they meet.

    `exclusive` is for a device that admits one process at a time. `planted` slows the head's run
    time by a share, for calibration.
    """

    project: Project
    profile: Profile
    builds: tuple[Build, Build]
    scratch: Path
    exclusive: bool = False
    planted: Mapping[Contender, float] = field(default_factory=dict)
    rng: random.Random = field(default_factory=random.Random)
    _plans: dict[tuple[Contender, str, bool], tuple[int, int, bool]] = field(default_factory=dict)

    def inspect(self, contenders: Sequence[Contender]) -> dict[Contender, list[Outcome]]:
        """How each contender fares on each side, with its digests."""
        failures: list[Outcome] = [Fault("failed", build.failure) for build in self.builds]
        found = {contender: list(failures) for contender in contenders}
        for workers, seated in self._sittings(contenders, {}):
            for contender in seated:
                outcomes = self._load(workers, contender, check=True, digest=True)
                for side, outcome in outcomes.items():
                    found[contender][side] = outcome
        return found

    def measure(
        self, questions: Sequence[Question], in_time: Callable[[], bool]
    ) -> dict[Contender, Readings | SideFault]:
        """Readings for questions that are all pinned or all not, until time runs out."""
        by_contender = grouped(self.rng.sample(questions, len(questions)), lambda q: q.contender)
        # Pinned sides compile on a core each, and are then timed on the same one.
        cores: dict[int, int] = {}
        if questions[0].pinned:
            allowed = sorted(os.sched_getaffinity(0))
            cores = dict(enumerate(self.rng.sample((allowed * 2)[-max(len(allowed), 2) :], 2)))
        shared_core = cores.get(self.rng.choice((BASE, HEAD)))

        results: dict[Contender, Readings | SideFault] = defaultdict(lambda: defaultdict(dict))
        for workers, seated in self._sittings(list(by_contender), cores):
            for contender in seated:
                if in_time() and not isinstance(readings := results[contender], SideFault):
                    try:
                        self._read(workers, by_contender[contender], shared_core, readings)
                    except SideFault as fault:
                        results[contender] = fault
        return results

    def _sittings(
        self, contenders: Sequence[Contender], cores: Mapping[int, int]
    ) -> Iterator[tuple[dict[int, Worker], list[Contender]]]:
        """The sides that are alive together, in random order, and the contenders that they take."""
        sides = [side for side in self.rng.sample((BASE, HEAD), 2) if self.builds[side].packages]
        for devices in sorted({contender.devices for contender in contenders}):
            for together in [[side] for side in sides] if self.exclusive else [sides]:
                with ExitStack() as stack:
                    # Two processes share a GPU, and the first would take most of its memory.
                    start = partial(Worker, self.project, devices=devices, preallocate=False)
                    workers = {
                        side: stack.enter_context(
                            start(self.builds[side].packages, core=cores.get(side))
                        )
                        for side in together
                    }
                    yield workers, [each for each in contenders if each.devices == devices]

    def _load(
        self, workers: Mapping[int, Worker], contender: Contender, check: bool, digest: bool = False
    ) -> dict[int, Outcome]:
        for side, worker in workers.items():
            # A file for each side, since an input may be an object of the package under test.
            name = hashlib.sha256(ascii((side, contender.case)).encode()).hexdigest()
            saved = self.scratch / name
            worker.start_loading(self.profile, contender, check=check, saved=saved, digest=digest)
        outcomes: dict[int, Outcome] = {}
        for side in sorted(workers, reverse=True):
            try:
                outcomes[side] = workers[side].loaded()
            except Fault as fault:
                outcomes[side] = fault
        return outcomes

    def _read(
        self,
        workers: Mapping[int, Worker],
        asked: Sequence[Question],
        core: int | None,
        readings: Readings,
    ) -> None:
        # One thread takes other paths than those that `inspect` checked.
        check = asked[0].pinned and not any(question.readings for question in asked)
        for side, outcome in self._load(workers, asked[0].contender, check=check).items():
            if isinstance(outcome, Fault):
                raise SideFault(side, outcome)
            readings["compile"][side] = [outcome.compile]
        # Peaks first, while the process has done little else.
        for question in sorted(asked, key=lambda question: question.metric != "peak_bytes"):
            if question.metric == "peak_bytes":
                for side, worker in workers.items():
                    with _blaming(side):
                        if (size := peak(worker).value) is not None:
                            readings["peak_bytes"][side] = [max(size, _LEAST_PEAK_BYTES)]
            elif question.metric != "compile":
                readings[question.metric] |= self._blocks(workers, question, core)

    def _blocks(
        self, workers: Mapping[int, Worker], question: Question, core: int | None
    ) -> dict[int, list[float]]:
        planted = self.planted.get(question.contender, 0) if question.metric == "time" else 0

        def block(side: int, number: int, warm: bool) -> float:
            placed = {"core": core, "planted": planted if side == HEAD else 0}
            with _blaming(side):
                return workers[side].block(question.metric, number, warm=warm, **placed)

        key = (question.contender, question.metric, question.pinned)
        if key not in self._plans:
            seconds = max(min(block(side, 1, True) for _ in range(2)) for side in workers)
            number = math.ceil(question.standard.block_seconds / seconds)
            most = question.standard.blocks
            blocks = min(max(_SECONDS_A_SIDE / (number * seconds), most / 8, 4), most)
            self._plans[key] = number, 2 * round(blocks / 2), seconds < _WARM_BELOW_SECONDS
        number, blocks, always_warm = self._plans[key]

        with _on_core(core):
            return take_turns(
                dict.fromkeys(workers, blocks),
                lambda side, first: block(side, number, always_warm or first),
                self.rng,
            )


@contextmanager
def _on_core(core: int | None) -> Iterator[None]:
    """Joins the workers on their core, which would otherwise go idle between blocks."""
    if core is None:
        yield
        return
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {core})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


@contextmanager
def _blaming(side: int) -> Iterator[None]:
    try:
        yield
    except Fault as fault:
        raise SideFault(side, fault) from None
