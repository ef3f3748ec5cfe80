"""A process that measures on request, so that its parent never starts a JAX back end."""

import json
import os
import select
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from time import monotonic
from typing import IO, Any

from ...errors import Refused
from ..case import Contender, Facts
from ..faults import Fault
from ..measuring.machine import OtherWork
from ..measuring.memory import PREALLOCATE
from ..profiles import Profile, named_platform
from ..project import Project

_PATIENCE_SECONDS = 300  # An accelerator's back end can take minutes to come up.
_ALLOCATOR = {
    # glibc cannot trim the top of another thread's arena, which would hide peak memory.
    "MALLOC_ARENA_MAX": "1",
    # Freed memory stays in the process, as with tcmalloc. Otherwise it depends on what ran before
    # whether a call pays for fresh pages, which can take several times as long as its work.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(16 << 30),
    # NumPy asks for huge pages and XLA does not, so in one heap a buffer would get them by luck.
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}


class WorkerLost(Fault):
    """The worker crashed, or ran out of time and was killed."""

    def __init__(self, reason: str) -> None:
        super().__init__("failed", reason)


class WorkerTimedOut(WorkerLost):
    """It ran out of time."""


@dataclass(frozen=True)
class Loaded:
    """What a worker says of an implementation that is ready to be timed."""

    backend: str = ""
    compile: float = 0
    first_call: float = 0
    temp_bytes: int = 0
    facts: Facts = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)


class Worker(AbstractContextManager["Worker"]):
    """Runs this checkout's harness and suite against the installed package, or that in `packages`.

    The process starts on the first request, and again after it is lost. A request that does not
    succeed is a `Fault`. With a `core`, it starts pinned there, so XLA makes a pool of one thread.
    Without `preallocate` it leaves a GPU's memory to others, and can see its own peak. It inherits
    the open files in `descriptors`, and ends by itself if this process dies. Workers that are
    given one `compiled` folder compile each program only once.
    """

    def __init__(
        self,
        project: Project,
        packages: Sequence[Path] = (),
        *,
        devices: int = 1,
        core: int | None = None,
        preallocate: bool = True,
        descriptors: Sequence[int] = (),
        compiled: Path | None = None,
    ) -> None:
        opening = {"suite": str(project.suite), "package": project.package}
        opening["compiled"] = str(compiled or "")
        script = Path(__file__).with_name("boot.py")
        # -P keeps the script's folder off the import path.
        self._command = [sys.executable, "-P", str(script)]
        self._command.append(json.dumps(opening | {"arguments": project.arguments}))
        self._environment = dict(_ALLOCATOR)
        if devices > 1:
            self._environment["JAX_NUM_CPU_DEVICES"] = str(devices)
        if not preallocate:
            self._environment[PREALLOCATE] = "false"
        if packages:
            # -S skips .pth files, through which an editable install would win over any path.
            self._command.insert(1, "-S")
            installed = [folder for folder in sys.path if folder.endswith("-packages")]
            self._environment["PYTHONPATH"] = os.pathsep.join(map(str, [*packages, *installed]))
        self._core, self._descriptors = core, descriptors
        self._limit: tuple[float, float] | None = None
        self._process: subprocess.Popen[str] | None = None
        self._log: IO[bytes]
        self._loading: Contender
        self.holds: set[Contender] = set()  # Those that are ready to be timed.

    @property
    def running(self) -> bool:
        return self._process is not None

    def other_work(self) -> OtherWork:
        assert self._process
        return OtherWork.so_far(self._process.pid)

    def describe(self) -> dict[str, Any]:
        """The machine, device and versions, as seen from inside."""
        found = self.ask("describe")
        if (named := named_platform()) not in ("cpu", found["platform"]):
            raise Refused(f"JAX_PLATFORMS asks for {named}, but JAX runs on {found['platform']}.")
        return found

    def contenders(
        self, profile: Profile, pattern: str = "", versions: bool = False
    ) -> list[Contender]:
        """Those of the cases whose names match a regular expression."""
        found = self.ask("contenders", profile=asdict(profile), pattern=pattern, versions=versions)
        return [Contender(**fields) for fields in found]

    def pose(self, profile: Profile, case: str, saved: Path | None = None) -> Facts:
        """Builds the reference, and leaves the inputs in `saved` for workers that do not check."""
        self.holds = {each for each in self.holds if each.case == case}
        posing = {"profile": asdict(profile), "case": case, "saved": saved and str(saved)}
        return self.request("pose", check=True, save_answer=False, **posing)

    def start_loading(
        self,
        profile: Profile,
        contender: Contender,
        *,
        check: bool = True,
        saved: Path | None = None,
        digest: bool = False,
        beside: bool = False,
    ) -> None:
        """`loaded` waits for it. `saved` is a file in which workers may share the case's inputs.

        With `beside`, the case's other implementations stay loaded.
        """
        self.holds = {each for each in self.holds if beside and each.case == contender.case}
        self._loading = contender
        posing = {"profile": asdict(profile), "case": contender.case, "saved": saved and str(saved)}
        placing = {"impl": contender.impl, "core": self._core, "beside": beside}
        self._send("load", digest=digest, check=check, **placing, **posing)

    def loaded(self) -> Loaded:
        found = Loaded(**self._receive())
        self.holds.add(self._loading)
        return found

    def block(self, metric: str, number: int, **options: float | str | None) -> float:
        """The mean seconds of `number` calls, with the options of `Server.block`."""
        return self.request("block", metric=metric, number=number, **options)

    def request(self, name: str, /, **arguments: object) -> Any:
        """Calls a method of `server.Server`."""
        self._send(name, **arguments)
        return self._receive()

    def ask(self, name: str, /, **arguments: object) -> Any:
        """A request without whose answer nothing can be measured."""
        try:
            return self.request(name, **arguments)
        except WorkerLost as fault:
            raise Refused(f"JAX cannot start with these settings: {fault}") from None
        except Fault as fault:
            raise (RuntimeError(fault.trace) if fault.trace else Refused(fault.reason)) from None

    @contextmanager
    def within(self, seconds: float) -> Iterator[None]:
        """One time limit for all the requests in the block."""
        self._limit = seconds, monotonic() + seconds
        try:
            yield
        finally:
            self._limit = None

    def _send(self, name: str, /, **arguments: object) -> None:
        process = self._process or self._start()
        with suppress(BrokenPipeError):  # `_receive` reports it.
            print(json.dumps([name, arguments]), file=process.stdin, flush=True)

    def _receive(self) -> Any:
        assert self._process and self._process.stdout
        replies = self._process.stdout
        seconds, deadline = self._limit or (_PATIENCE_SECONDS, monotonic() + _PATIENCE_SECONDS)
        if not select.select([replies], [], [], max(deadline - monotonic(), 0))[0]:
            error: WorkerLost = WorkerTimedOut(f"timed out after {seconds:g} s")
        elif (line := replies.readline()).endswith("\n"):
            if "fault" in (reply := json.loads(line)):
                raise Fault(**reply["fault"])
            return reply["value"]
        else:
            error = WorkerLost(self._cause_of_death(self._process.wait()))
        self.close()
        raise error

    def _start(self) -> subprocess.Popen[str]:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            self._command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            env=os.environ | self._environment,
            pass_fds=self._descriptors,
        )
        if self._core is not None:
            os.sched_setaffinity(self._process.pid, {self._core})
        return self._process

    def _cause_of_death(self, code: int) -> str:
        cause = f"crashed: {signal.strsignal(-code)}" if code < 0 else f"exited with status {code}"
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        return f"the process {cause}" + (f"; its last words: {lines[-1]}" if lines else "")

    def close(self) -> None:
        self.holds = set()
        if self._process is not None:
            with suppress(BrokenPipeError), self._process, self._log:
                self._process.kill()
            self._process = None

    def __exit__(self, *exception: object) -> None:
        self.close()
