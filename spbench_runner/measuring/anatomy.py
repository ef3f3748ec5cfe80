"""What an implementation's programs are made of, and where its time goes."""

import cProfile
import hashlib
import pstats
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from ..compat import backend, jax, profile_of
from .ready import Ready

_INSTRUCTION = re.compile(r" = (\(.*?\)|\S+) ([a-z][\w-]*)\((.*)")
_NAMES_AND_PLACES = re.compile(r"%[\w.-]+|, metadata=\{.*")
_CUSTOM_CALL = re.compile(r'%([\w.-]+) = .*custom_call_target="([^"]*)"')
_BOOKKEEPING = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast"}
_CONTAINERS = ("while", "call", "conditional")  # Their time is that of the kernels in them.
_PROFILED_SECONDS, _MOST_CALLS = 0.2, 50


def executables() -> list[Any]:
    return list(backend().live_executables()) if jax else []


def anatomy(loaded: Ready, earlier: Sequence[Any]) -> dict[str, Any]:
    """Of its optimised HLO. Code that is not jitted has the programs that came after `earlier`."""
    if loaded.optimised:
        texts = [loaded.optimised() or ""]
    elif loaded.programs is not None:
        texts = list(loaded.programs)
    else:
        known = set(map(id, earlier))
        new = (each for each in executables() if id(each) not in known)
        modules = (module for each in new for module in each.hlo_modules())
        texts = [module.to_string() for module in modules if "harness_barrier" not in module.name]
    operations: Counter[str] = Counter()
    lines: list[str] = []
    loops: list[int] = []
    for shape, name, rest in (found for text in texts for found in _INSTRUCTION.findall(text)):
        lines.append(f"{shape} {name} {_NAMES_AND_PLACES.sub('', rest)}")
        loops += map(int, re.findall(r'"known_trip_count":\{"n":"(\d+)"', rest))
        if target := re.search(r'custom_call_target="([^"]*)"', rest):
            name = target[1]
        if name not in _BOOKKEEPING:
            operations[f"{name} {'' if shape[0] == '(' else shape.partition('{')[0]}"] += 1
    digest = hashlib.sha256("\n".join(sorted(lines)).encode()).hexdigest() if lines else ""
    native = any("custom_call_target" in line for line in lines)
    return {"operations": operations, "loops": sorted(loops), "digest": digest, "native": native}


def hot_spots(loaded: Ready, files: Collection[str]) -> dict[str, dict[str, float]]:
    """Seconds a call, by XLA's kernel and by Python function in `files`. Profilers slow both."""
    if loaded.programs is not None:  # It runs in another process.
        return {}
    calls = min(int(_PROFILED_SECONDS / loaded.seconds("time", 1, warm=1)) + 1, _MOST_CALLS)
    calls = 1 if loaded.one_round else calls
    python = cProfile.Profile()
    with loaded.active():
        with loaded.calling("time") as call:
            profile = profile_of(lambda: (call(), loaded.finish()), calls)
        with loaded.calling("time") as call:
            for _ in range(calls):
                python.runcall(call)
    targets = dict(_CUSTOM_CALL.findall((loaded.optimised and loaded.optimised()) or ""))
    found = {"kernels": _kernel_seconds(profile, targets), "python": _python_seconds(python, files)}
    return {kind: {k: v / calls for k, v in spent.items()} for kind, spent in found.items()}


def _kernel_seconds(profile: Any, targets: dict[str, str]) -> Counter[str]:
    spent: Any = Counter()
    for plane in profile.planes if profile else ():
        for event in (event for line in plane.lines for event in line.events):
            name = str(dict(event.stats).get("hlo_op", ""))
            name = targets.get(name) or re.sub(r"(\.\d+|\.clone)+$", "", name)
            if name and name not in _CONTAINERS:
                spent[name] += event.duration_ns / 1e9
    return spent


def _python_seconds(profile: cProfile.Profile, files: Collection[str]) -> Counter[str]:
    """With their callees."""
    spent: Any = Counter()
    for (file, _, name), figures in pstats.Stats(profile).stats.items():  # type: ignore[attr-defined]
        if file in files:
            spent[f"{name} in {file}"] += figures[3]
    return spent
