"""The text of `spbench info`."""

from collections.abc import Iterator, Mapping
from typing import Any

from ...history.text import printable


def render_info(info: Mapping[str, Any]) -> str:
    return "".join(f"{line}\n" for line in _lines(info))


def _lines(info: Mapping[str, Any]) -> Iterator[str]:
    device = info["device"]
    yield f"Versions  {_listed(info['versions'])}"
    yield f"Rivals    {_listed(info['rivals'])}"
    yield f"Device    {device['device_count']} x {device['device']} ({device['platform']})"
    if device["driver"]:
        yield f"Driver    {device['driver']}"
    sets = ", ".join(info["instruction_sets"]) or "none"
    yield f"Host      {device['threads']} threads; instruction sets {sets}"
    yield f"Machine   {device['machine']}"
    yield ""
    yield "Back end  Platform  Self-check"
    for backend in info["backends"]:
        yield f"{backend['backend']:<10}{backend['platform']:<10}{_outcome(backend)}"
        yield from (f"{'':<20}{printable(fault)}" for fault in backend["checks"].values() if fault)


def _outcome(backend: Mapping[str, Any]) -> str:
    if not backend["available"]:
        return f"unavailable: {printable(backend['reason'])}"
    failed = [kernel for kernel, fault in backend["checks"].items() if fault]
    outcome = f"FAILED: {', '.join(failed)}" if failed else f"all {len(backend['checks'])} passed"
    return outcome + (" (interpreted, for testing only)" if backend["interpreted"] else "")


def _listed(versions: Mapping[str, str | None]) -> str:
    return ", ".join(f"{name} {version or 'not installed'}" for name, version in versions.items())
