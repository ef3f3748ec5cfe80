"""Cases that take a fresh Python for every measurement: a plain script, and a package's import."""

import json
import subprocess
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

from ..case import Case, Reported, SelfMeasuring, no_inputs
from ..faults import Fault, Skipped

_CHILD = Path(__file__).with_name("script_process.py")
_SCRIPT_METRICS = ("time", "compile", "trace", "import", "peak_bytes")


def script_case(path: Path, source: str) -> Case:
    impl = SelfMeasuring(run=_script, measure=partial(_script, path), metrics=_SCRIPT_METRICS)
    return Case(source, partial(no_inputs, path), impls={"script": impl})


def import_case(package: str) -> Case:
    impl = SelfMeasuring(run=_import, measure=partial(_import, package), metrics=("import",))
    return Case(f"import {package}", no_inputs, impls={"python": impl})


def _script(path: Path, evidence: bool) -> Reported:
    from ..measuring.device import covered  # It imports JAX, which the suite may have set up.

    found = _in_a_process("programs" if evidence else "script", str(path))
    spans = {name: sorted(map(tuple, found[name])) for name in ("compile", "trace", "import")}
    figures = {name: covered(each) for name, each in spans.items()}
    figures["time"] = found["seconds"] - covered(sorted(spans["compile"] + spans["import"]))
    figures["peak_bytes"] = found["peak_bytes"]
    return Reported(figures, programs=found["programs"], compiled=Counter(found["compiled"]))


def _import(package: str, _: bool) -> Reported:
    try:
        return Reported({"import": _in_a_process("import", package)["seconds"]})
    except Fault as fault:  # It may need what only the suite sets up.
        raise Skipped(f"it cannot be imported by itself: {fault.reason}") from None


def _in_a_process(*arguments: str) -> dict[str, Any]:
    with tempfile.NamedTemporaryFile("r") as report:
        status = subprocess.run([sys.executable, _CHILD, report.name, *arguments]).returncode
        found = json.loads(report.read() or "{}")
    if "error" in found:
        raise Fault("failed", found["error"], found["trace"])
    if status or not found:
        raise Fault("failed", f"its process ended early, with status {status}")
    return found
