"""A process that measures on request, so that its parent never starts a JAX back end."""

import json
import os
import select
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Self


class WorkerLost(Exception):
    """The worker crashed, or ran out of time and was killed."""


class WorkerTimedOut(WorkerLost):
    """It ran out of time."""


class Worker:
    """Runs this checkout's harness against the installed `spbench`, or the one in `packages`.

    The process starts on the first request, and again after it is lost. `server` lists the
    requests. With a `core`, it starts pinned to that core, so XLA makes a pool of one thread.
    It inherits the open files in `descriptors`, and ends by itself if this process dies.
    """

    def __init__(
        self,
        packages: Sequence[Path] = (),
        core: int | None = None,
        environment: Mapping[str, str] | None = None,
        descriptors: Sequence[int] = (),
    ) -> None:
        # -P keeps the script's folder off the import path.
        self._command = [sys.executable, "-P", str(Path(__file__).with_name("alias.py"))]
        # glibc cannot trim the top of another thread's arena, which would hide peak memory.
        self._environment = {"MALLOC_ARENA_MAX": "1", **(environment or {})}
        if packages:
            # -S skips .pth files, through which an editable spbench would win over any path.
            self._command.insert(1, "-S")
            installed = [folder for folder in sys.path if folder.endswith("-packages")]
            self._environment["PYTHONPATH"] = os.pathsep.join(map(str, [*packages, *installed]))
        self._core = core
        self._descriptors = descriptors
        self._process: Any = None
        self._log: IO[bytes]

    @property
    def running(self) -> bool:
        return self._process is not None

    def request(self, name: str, timeout_seconds: float, **arguments: Any) -> Any:
        self.send(name, **arguments)
        return self.receive(timeout_seconds)

    def send(self, name: str, **arguments: Any) -> None:
        if self._process is None:
            self._start()
        with suppress(BrokenPipeError):  # `receive` reports it.
            print(json.dumps([name, arguments]), file=self._process.stdin, flush=True)

    def receive(self, timeout_seconds: float) -> Any:
        process = self._process
        if not select.select([process.stdout], [], [], timeout_seconds)[0]:
            error: WorkerLost = WorkerTimedOut(f"timed out after {timeout_seconds:g} s")
        elif (reply := process.stdout.readline()).endswith("\n"):
            return json.loads(reply)
        else:
            error = WorkerLost(self._cause_of_death())
        self.close()
        raise error

    def _start(self) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        environment = os.environ | self._environment
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            self._command,
            stdin=pipe,
            stdout=pipe,
            stderr=self._log,
            text=True,
            env=environment,
            pass_fds=self._descriptors,
        )
        if self._core is not None:
            os.sched_setaffinity(self._process.pid, {self._core})

    def _cause_of_death(self) -> str:
        code = self._process.wait()
        cause = f"crashed: {signal.strsignal(-code)}" if code < 0 else f"exited with status {code}"
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        return f"the process {cause}" + (f"; its last words: {lines[-1]}" if lines else "")

    def close(self) -> None:
        if self._process is not None:
            with suppress(BrokenPipeError), self._process, self._log:
                self._process.kill()
            self._process = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
