"""Runs a script or an import, and writes what it took as JSON. It is started by its path.

It loads neither NumPy nor JAX, since the script may have to set their variables first.
"""

import builtins
import json
import re
import resource
import runpy
import sys
import traceback
from importlib import import_module
from pathlib import Path
from time import perf_counter
from typing import Any


class Recorder:
    """When the script imports, traces and compiles."""

    def __init__(self, keeps_programs: bool) -> None:
        self.spans: dict[str, list[tuple[float, float]]] = {
            "import": [],
            "trace": [],
            "compile": [],
        }
        self.compiled: list[str] = []
        self.executables: dict[int, Any] = {}
        self._keeps_programs, self._listens = keeps_programs, False
        self._import, builtins.__import__ = builtins.__import__, self._timed_import

    def _timed_import(self, *args: Any, **kwargs: Any) -> Any:
        start, known = perf_counter(), len(sys.modules)
        try:
            return self._import(*args, **kwargs)
        finally:
            if len(sys.modules) > known:
                self.spans["import"].append((start, perf_counter()))
                name = "register_event_duration_secs_listener"
                if not self._listens and hasattr(sys.modules.get("jax.monitoring"), name):
                    getattr(sys.modules["jax.monitoring"], name)(self._note)
                    self._listens = True

    def _note(self, event: str, seconds: float, **details: object) -> None:
        if not event.startswith("/jax/core/compile/"):
            return
        start = perf_counter() - seconds
        if event.endswith("/backend_compile_duration"):
            self.compiled.append(str(details.get("fun_name", "")))
            if self._keeps_programs:  # Or they would go with their functions.
                client = sys.modules["jax"].devices()[0].client
                self.executables |= {id(each): each for each in client.live_executables()}
        else:
            self.spans["trace"].append((start, perf_counter()))
        self.spans["compile"].append((start, perf_counter()))


def run_script(path: str, keeps_programs: bool) -> dict[str, Any]:
    sys.argv, sys.path[:0] = [path], [str(Path(path).parent)]
    recorder, start = Recorder(keeps_programs), perf_counter()
    try:
        runpy.run_path(path, run_name="__main__")
    except SystemExit as end:
        if end.code:
            raise
    programs, compiled = list(recorder.executables.values()), list(recorder.compiled)
    if compiled:
        _wait_for(sys.modules["jax"])
    seconds = perf_counter() - start
    texts = [module.to_string() for each in programs for module in each.hlo_modules()]
    found = {"seconds": seconds, "programs": texts, "compiled": compiled}
    return found | recorder.spans | {"peak_bytes": _peak_bytes()}


def _wait_for(jax: Any) -> None:
    """A device runs its programs in order, so this waits for results that nobody kept too."""
    for device in jax.local_devices():
        jax.lax.bitwise_not(jax.device_put(False, device)).block_until_ready()


def _peak_bytes() -> int:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # There that figure would start from the parent's.
    return 1024 * int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def run_import(package: str) -> dict[str, Any]:
    sys.path.append(str(Path.cwd()))
    start = perf_counter()
    import_module(package)
    return {"seconds": perf_counter() - start}


if __name__ == "__main__":
    report, mode, what = sys.argv[1:]
    sys.path[:] = [x for x in sys.path if Path(x).resolve() != Path(__file__).resolve().parent]
    try:
        result = run_import(what) if mode == "import" else run_script(what, mode == "programs")
    except (Exception, SystemExit) as error:
        result = {"error": f"{type(error).__name__}: {error}", "trace": traceback.format_exc()}
    Path(report).write_text(json.dumps(result))
