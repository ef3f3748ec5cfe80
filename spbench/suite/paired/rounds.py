"""One round: a fresh process for each side, which measure the open questions together."""

import hashlib
import math
import os
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..memory import PREALLOCATE
from ..worker import Worker, WorkerLost
from .builds import Build
from .evidence import Question, Reply, Subject

BASE, HEAD = 0, 1

_TIMEOUT_SECONDS = 300
# Slow calls get as few as an eighth of the blocks, to stay near this time.
_SECONDS_A_SIDE = 0.03
# A longer block hardly notices that the other side had the caches before it.
_WARM_BELOW_SECONDS = 0.002
# Resident memory moves by some pages from call to call.
_LEAST_PEAK_BYTES = 2**20

# For each metric, each side's readings.
Readings = dict[str, dict[int, list[float]]]


class Fault(Exception):
    """A side stopped giving right answers while it was being measured."""

    def __init__(self, side: int, reply: Reply) -> None:
        self.side, self.reply = side, reply


@dataclass
class Stage:
    """The two builds, and where they meet.

    `exclusive` is for a device that admits one process at a time. `planted` slows the head's run
    time by a share, for calibration.
    """

    builds: tuple[Build, Build]
    scratch: Path
    exclusive: bool = False
    planted: Mapping[Subject, float] = field(default_factory=dict)
    rng: random.Random = field(default_factory=random.Random)
    _plans: dict[tuple[Subject, str, bool], tuple[int, int, bool]] = field(default_factory=dict)

    def inspect(self, subjects: Sequence[Subject]) -> dict[Subject, list[Reply]]:
        """Each side's status and digests for each subject."""
        failures = [{"status": "failed", "reason": build.failure} for build in self.builds]
        replies = {subject: list(failures) for subject in subjects}
        for sides in self._sittings():
            with self._workers(sides, {}) as workers:
                for subject in subjects:
                    for side, worker in workers.items():
                        save_to = self._saved(subject) if side == HEAD else None
                        worker.send("inspect", **subject._asdict(), save_to=save_to)
                    for side, worker in workers.items():
                        replies[subject][side] = _receive(worker)
        return replies

    def measure(
        self, questions: Sequence[Question], in_time: Callable[[], bool]
    ) -> dict[Subject, Readings | Fault]:
        """Readings for questions that are all pinned or all not, until time runs out."""
        by_subject = defaultdict(list)
        for question in self.rng.sample(questions, len(questions)):
            by_subject[question.subject].append(question)
        # Pinned sides compile on a core each, and are then timed on the same one.
        cores: dict[int, int] = {}
        if questions[0].pinned:
            allowed = sorted(os.sched_getaffinity(0))
            cores = dict(enumerate(self.rng.sample((allowed * 2)[-max(len(allowed), 2) :], 2)))
        shared_core = cores.get(self.rng.choice((BASE, HEAD)))

        results: dict[Subject, Any] = defaultdict(lambda: defaultdict(dict))
        for sides in self._sittings():
            with self._workers(sides, cores) as workers:
                for subject, asked in by_subject.items():
                    if not in_time() or isinstance(results[subject], Fault):
                        continue
                    try:
                        self._load(workers, asked, cores, results[subject])
                        for question in asked:
                            if question.metric in ("time", "prepare"):
                                blocks = self._blocks(workers, question, shared_core)
                                results[subject][question.metric] |= blocks
                    except Fault as fault:
                        results[subject] = fault
        return results

    def _sittings(self) -> list[list[int]]:
        """The sides that are alive together, in random order."""
        sides = [side for side in self.rng.sample((BASE, HEAD), 2) if self.builds[side].packages]
        return [[side] for side in sides] if self.exclusive else [sides]

    @contextmanager
    def _workers(
        self, sides: Sequence[int], cores: Mapping[int, int]
    ) -> Iterator[dict[int, Worker]]:
        with ExitStack() as stack:
            yield {
                side: stack.enter_context(worker_for(self.builds[side], cores.get(side)))
                for side in sides
            }

    def _saved(self, subject: Subject) -> str:
        return str(self.scratch / hashlib.sha256(subject.case.encode()).hexdigest())

    def _load(
        self,
        workers: Mapping[int, Worker],
        asked: Sequence[Question],
        cores: Mapping[int, int],
        readings: Readings,
    ) -> None:
        subject = asked[0].subject
        for side, worker in workers.items():
            worker.send(
                "load",
                **subject._asdict(),
                saved=self._saved(subject),
                # One thread takes other paths than those that `inspect` checked.
                check=asked[0].pinned and not any(question.readings for question in asked),
                peak=any(question.metric == "peak_bytes" for question in asked),
                core=cores.get(side),
            )
        replies = {side: _receive(worker) for side, worker in workers.items()}
        for side in sorted(replies, reverse=True):
            reply = _ok(side, replies[side])
            readings["compile"][side] = [reply["compile"]]
            if "peak_bytes" in reply:
                readings["peak_bytes"][side] = [max(reply["peak_bytes"], _LEAST_PEAK_BYTES)]

    def _blocks(
        self, workers: Mapping[int, Worker], question: Question, core: int | None
    ) -> dict[int, list[float]]:
        planted = self.planted.get(question.subject, 0) if question.metric == "time" else 0

        def block(side: int, number: int, warm: bool) -> float:
            workers[side].send(
                "block",
                metric=question.metric,
                number=number,
                warm=warm,
                core=core,
                planted=planted if side == HEAD else 0,
            )
            return float(_ok(side, _receive(workers[side]))["seconds"])

        key = (question.subject, question.metric, question.pinned)
        if key not in self._plans:
            seconds = max(min(block(side, 1, True) for _ in range(2)) for side in workers)
            number = math.ceil(question.standard.block_seconds / seconds)
            most = question.standard.blocks
            blocks = min(max(_SECONDS_A_SIDE / (number * seconds), most / 8, 4), most)
            self._plans[key] = number, 2 * round(blocks / 2), seconds < _WARM_BELOW_SECONDS
        number, blocks, always_warm = self._plans[key]

        sides = list(workers)
        orders = self.rng.sample([sides, sides[::-1]] * (blocks // 2), blocks)
        readings: dict[int, list[float]] = {side: [] for side in sides}
        with _on_core(core):
            for position, order in enumerate(orders):
                for side in order:
                    readings[side].append(block(side, number, always_warm or position == 0))
        return readings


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


def worker_for(build: Build, core: int | None = None) -> Worker:
    # Two processes share a GPU, and the first would otherwise take most of its memory.
    return Worker(build.packages, core, {PREALLOCATE: "false"})


def _receive(worker: Worker) -> Reply:
    try:
        return dict(worker.receive(_TIMEOUT_SECONDS))
    except WorkerLost as error:
        return {"status": "failed", "reason": str(error)}


def _ok(side: int, reply: Reply) -> Reply:
    if reply["status"] != "ok":
        raise Fault(side, reply)
    return reply
