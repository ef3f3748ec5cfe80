"""A process that measures on request, so that its parent never starts a JAX back end."""

import json
import os
import re
import select
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict
from pathlib import Path
from time import monotonic
from typing import IO, Any

import psutil

import spbench_runner
from spbench_runner.faults import REFUSED, Fault
from spbench_runner.loaders.suite import Folders
from spbench_runner.measuring.memory import PREALLOCATE
from spbench_runner.profiles import Profile

from ..errors import Refused
from .credentials import Scrubber, without_credentials
from .settings import TABLE
from .sides.side import Side, moved

_STARTING_SECONDS = 300  # An accelerator's back end can take minutes to come up.
_TEARDOWN_SECONDS, _LAST_WORDS_SECONDS = 30, 2
_STACK = re.compile(r"(?=Fatal Python error|Stack \(most recent call first)")
KEEPING_MEMORY = {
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
    """The worker crashed, or ran out of time and was killed, perhaps while `importing` files."""

    importing: Sequence[str] = ()
    timed_out = False


class Worker(AbstractContextManager["Worker"]):
    """Runs `spbench_runner` on one side.

    The process starts on the first request, and again after it is lost. With a `core`, it starts
    pinned there, so XLA makes a pool of one thread. Without `preallocate` it leaves a GPU's memory
    to others, and can see its own peak. Unless it `keeps_memory`, it has the allocator of a plain
    script. It inherits the open files in `descriptors`, and ends by itself if this process dies.
    """

    def __init__(
        self,
        side: Side,
        profile: Profile,
        *,
        devices: int = 1,
        core: int | None = None,
        preallocate: bool = True,
        keeps_memory: bool = True,
        descriptors: Sequence[int] = (),
    ) -> None:
        self.side, self.core, self._profile, self._descriptors = side, core, profile, descriptors
        self.scrubber = Scrubber([*side.import_path, side.root / side.project.folder, side.root])
        self._environment = _environment(side, devices, preallocate)
        self._environment |= KEEPING_MEMORY if keeps_memory else {}
        self._process: subprocess.Popen[bytes] | None = None
        self._unread, self._is_up = b"", False
        self._log: IO[bytes]
        self.holds: set[tuple[str, str]] = set()  # The contenders that are ready to be timed.

    @property
    def pid(self) -> int:
        return self._process.pid if self._process else os.getpid()

    def start(self) -> None:
        """Lets the process start while this one does something else."""
        if self._process:
            return
        side = self.side
        self._log, self._unread = tempfile.TemporaryFile(), b""  # noqa: SIM115
        self._process = subprocess.Popen(
            [side.python, Path(spbench_runner.__path__[0], "__main__.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            cwd=side.root / side.project.folder if side.originals else None,
            env=self._environment,
            pass_fds=self._descriptors,
        )
        if self.core is not None:
            os.sched_setaffinity(self._process.pid, {self.core})
        folders = Folders(
            suite=str(side.suite),
            sources=list(side.sources),
            benchmark_paths=list(map(str, side.benchmark_paths)),
            packages=side.packages,
            originals={str(copy): str(original) for copy, original in side.originals.items()},
            arguments=dict(side.project.arguments),
            scratch=str(side.scratch),
            pytest=side.project.pytest,
            ignore=side.project.ignore,
            timed_import=side.main_package,
        )
        self._write({"profile": asdict(self._profile), "folders": asdict(folders)})

    def wait_until_up(self) -> None:
        self.start()
        if not self._is_up:
            self._write(["describe", {}])
            self._receive(_STARTING_SECONDS)
            self._is_up = True

    def request(self, method: str, /, limit: float = 0, raw: bool = False, **options: Any) -> Any:
        """Calls a method of the runner's `Server`, within `limit` seconds or the project's.

        What does not succeed is a `Fault`. Unless `raw`, the answer is fit to store and post.
        """
        self.wait_until_up()
        self._write([method, options])
        value = self._receive(limit or self.side.project.timeout)
        return value if raw else self.scrubber.value(value)

    def _write(self, message: object) -> None:
        assert self._process and self._process.stdin
        with suppress(BrokenPipeError):  # `_receive` reports it.
            self._process.stdin.write(json.dumps(message).encode() + b"\n")
            self._process.stdin.flush()

    def _receive(self, limit: float) -> Any:
        importing: list[str] = []
        seconds = limit
        while line := self._line(monotonic() + seconds):
            if "importing" in (reply := json.loads(line)):  # Each file gets its own time.
                importing = reply["importing"]
                seconds = self.side.project.timeout if importing else limit
            elif "fault" in reply:
                fault = self.scrubber.fault(**reply["fault"])
                raise Refused(fault.reason) if fault.status == REFUSED else fault
            else:
                return reply["value"]
        lost = self._loss(None if line == b"" else seconds)
        lost.importing, lost.timed_out = importing, line is None
        self.close()
        raise lost

    def _line(self, deadline: float) -> bytes | None:
        """None if time runs out, and empty if the process has ended."""
        assert self._process and self._process.stdout
        replies = self._process.stdout.fileno()
        while b"\n" not in self._unread:
            # A process that it started may hold the pipe open after its death.
            alive = self._process.poll() is None
            if select.select([replies], [], [], min(max(deadline - monotonic(), 0), alive))[0]:
                if not (more := os.read(replies, 1 << 20)):
                    return b""
                self._unread += more
            elif not alive or monotonic() > deadline:
                return None if alive else b""
        line, _, self._unread = self._unread.partition(b"\n")
        return line

    def _loss(self, limit: float | None) -> WorkerLost:
        """With the Python stack, which the process writes when it crashes or is signalled."""
        assert self._process
        if limit is not None:
            self._end_children()
            self._process.send_signal(signal.SIGUSR1)
        try:
            code = self._process.wait(_LAST_WORDS_SECONDS)
        except subprocess.TimeoutExpired:
            code = -signal.SIGKILL
        self._log.seek(0)
        log, *stack = _STACK.split(self._log.read().decode(errors="replace"), maxsplit=1)
        trace = stack[0].partition("\nExtension modules")[0] + "\n" if stack else ""
        cause = f"crashed: {signal.strsignal(-code)}" if code < 0 else f"exited with status {code}"
        words = "".join(f"; its last words: {line}" for line in log.strip().splitlines()[-1:])
        reason = f"the process {cause}{words}"
        if limit is not None:
            reason = f"timed out after {limit:g} s; to allow more, set timeout in {TABLE}"
        return WorkerLost("failed", self.scrubber.reason(reason), self.scrubber.trace(trace))

    def _end_children(self) -> None:
        with suppress(psutil.Error):
            for child in psutil.Process(self.pid).children(recursive=True):
                with suppress(psutil.Error):
                    child.kill()

    def close(self) -> None:
        self.holds, self._is_up = set(), False
        if self._process:
            if self._process.poll() is None:
                self._end_children()
            with suppress(BrokenPipeError), self._process, self._log:
                self._process.kill()
            self._process = None

    def __exit__(self, kind: type | None, *exception: object) -> None:
        try:
            if self._is_up and kind is None:
                with suppress(Fault):
                    self.request("finish", _TEARDOWN_SECONDS)
        finally:
            self.close()


def _environment(side: Side, devices: int, preallocate: bool) -> dict[str, str]:
    found = without_credentials() | {"SPBENCH_STARTED_IN": str(Path.cwd())}
    found["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    # Callbacks need the CPU's back end too. The first one named stays the default.
    if (named := found.get("JAX_PLATFORMS")) and "cpu" not in named.split(","):
        found["JAX_PLATFORMS"] = f"{named},cpu"
    inherited = filter(None, found.get("PYTHONPATH", "").split(os.pathsep))
    paths = [*side.import_path, *(moved(side, Path(entry).resolve()) for entry in inherited)]
    found["PYTHONPATH"] = os.pathsep.join(map(str, paths))
    if side.python != Path(sys.executable):  # As if it were activated, for child processes.
        found["PATH"] = f"{side.python.parent}{os.pathsep}{found.get('PATH', '')}"
        found |= {
            "VIRTUAL_ENV": str(side.python.parents[1]),
            "PWD": str(side.root / side.project.folder),
        }
    if devices > 1:
        found["JAX_NUM_CPU_DEVICES"] = str(devices)
        if side.described.get("jax", "").startswith("0.4."):  # It knows only XLA's flag.
            flag = f"--xla_force_host_platform_device_count={devices}"
            found["XLA_FLAGS"] = f"{found.get('XLA_FLAGS', '')} {flag}"
    return found if preallocate else found | {PREALLOCATE: "false"}
