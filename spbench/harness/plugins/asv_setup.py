"""Makes a bare `asv run` work: names the machine, provides the environment, opens the history."""

import atexit
import hashlib
import os
import re
import shutil
import site
import sys
import tempfile
import threading
from functools import partial
from importlib.metadata import version
from pathlib import Path

from asv import commands, util
from asv.config import Config
from asv.environment import EnvironmentUnavailable
from asv.machine import Machine, MachineCollection
from asv.plugins.virtualenv import Virtualenv
from filelock import FileLock, Timeout

from ...errors import Refused
from ..progress import Countdown
from ..project import HOME, Project
from ..run import Run, by_case, working_tree
from ..settings import current_profile
from .asv_benchmarks import STEPS, Session, selected

_MEASURING_COMMANDS = ("Run", "Continuous", "Find", "Profile")


class Overlay(Virtualenv):
    """A virtualenv for asv's own processes, which only pass on what the harness measures.

    It borrows its packages from asv's environment. Requirements in asv's `matrix` are installed on
    top, and so decide the versions of each commit's side.
    """

    tool_name = "overlay"
    platform = "cpu"

    def __init__(self, conf: Config, python: str, *matrix: object) -> None:
        if python != (own := "{}.{}".format(*sys.version_info)):
            raise EnvironmentUnavailable(f"asv runs on Python {own}. Run it on {python} instead.")
        super().__init__(conf, python, *matrix)
        self._executable = sys.executable

    @property
    def name(self) -> str:
        # Part of each result file's name, so it keeps platforms apart even under --machine.
        pinned = {"jax", "pip+jax"} & self._requirements.keys()
        return f"{super().name}{'' if pinned else '-jax' + version('jax')}-{self.platform}"

    @property
    def dir_name(self) -> str:
        return hashlib.sha256(f"{sys.prefix} {super().dir_name}".encode()).hexdigest()[:16]

    def _install_requirements(self) -> None:
        packages = self.run(["-c", "import sysconfig; print(sysconfig.get_path('purelib'))"])
        borrowed = [*site.getsitepackages(), str(HOME.parent)]
        # Python reads no .pth files in a borrowed folder, so an editable install stays out.
        Path(packages.strip(), "borrowed.pth").write_text("\n".join(borrowed))
        if self._requirements:
            wanted = (
                name.removeprefix("pip+") + (f"=={pin}" if pin else "")
                for name, pin in self._requirements.items()
            )
            self._run_pip(["install", *wanted])


def setup(project: Project) -> None:
    # asv tells a plugin nothing about the command, so parse it again.
    args = commands.make_argparser()[0].parse_args()
    command = args.func.__self__.__name__
    if command not in _MEASURING_COMMANDS:
        return
    # asv has already moved to the folder of its configuration file.
    conf = Config.load(args.config and Path(args.config).name)
    try:
        profile = current_profile()
        _take_turn(Path(conf.env_dir))
        side = working_tree(project, profile, partial(print, file=sys.stderr))
        run, description = Run.start(side, profile), side.described
        patterns = getattr(args, "bench", None) or getattr(args, "benchmark", None) or []
        patterns = [patterns] if isinstance(patterns, str) else patterns
        chosen = selected(Path(conf.benchmark_dir), list(side.contenders.values()), patterns)
    except Refused as error:
        raise util.UserError(str(error)) from error
    except re.error as error:
        raise util.UserError(f"{error.pattern!r} is not a regular expression: {error}") from error

    scratch = Path(tempfile.mkdtemp(prefix="spbench-"))
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    _register_machine(args.machine or description["machine"], description["device"], scratch)
    Overlay.platform = description["platform"]

    tree = run.revision
    if tree.dirty and not any(_is_existing(spec) for spec in args.env_spec or ()):
        print(
            "The working tree has uncommitted edits. asv measures commits, by default the last "
            f"commit ({tree.commit[:8]}). To measure the edits, run `spbench run`.",
            file=sys.stderr,
        )
    if os.environ.get("SPBENCH_PROGRESS") and chosen:
        _show_progress(scratch / STEPS, len(by_case(chosen)))
    unrecorded = command == "Profile" or getattr(args, "dry_run", False)
    results = None if unrecorded else Path(conf.results_dir).resolve().parent
    Session(run, chosen, results).open(scratch)


def _show_progress(pipe: Path, cases: int) -> None:
    """asv keeps what its benchmarks print, so they report their steps to this process."""
    os.mkfifo(pipe)
    countdown = Countdown(cases, sys.stderr)

    def relay() -> None:
        # Open for writing too, so that it does not end with the first writer.
        with os.fdopen(os.open(pipe, os.O_RDWR)) as steps:
            for step in steps:
                countdown.advance(float(step))

    threading.Thread(target=relay, daemon=True).start()


def _take_turn(env_dir: Path) -> None:
    """Waits for any other run, which could install its own commit in the middle of this one."""
    env_dir.mkdir(parents=True, exist_ok=True)
    lock = FileLock(env_dir.resolve() / "run.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        print("Waiting for another asv run in this checkout to finish", file=sys.stderr)
        lock.acquire()
    atexit.register(lock.release)


def _is_existing(env_spec: str) -> bool:
    return env_spec.startswith("existing") or env_spec.endswith(":same")


def _register_machine(name: str, device: str, scratch: Path) -> None:
    # A file of this run's own: the one in the home folder is keyed by host name, and unlocked.
    MachineCollection.get_machine_file_path = staticmethod(lambda: str(scratch / "machines.json"))
    MachineCollection.save(name, Machine.get_defaults() | {"machine": name, "device": device})
    Machine.hardcoded_machine_name = name
