"""The text of `spbench info`."""

from collections.abc import Mapping
from typing import Any

from ...history.text import printable


def render_info(info: Mapping[str, Any]) -> str:
    device = info["device"]
    sets = ", ".join(info["instruction_sets"]) or "none"
    facts = {
        "Versions": _listed(info["versions"]),
        "Rivals": _listed(info["rivals"]),
        "Device": f"{device['device_count']} x {device['device']} ({device['platform']})",
        "Driver": device["driver"],
        "Host": f"{device['threads']} threads; instruction sets {sets}",
        "Machine": device["machine"],
    }
    lines = [f"{label:<10}{fact}" for label, fact in facts.items() if fact]
    lines += ["", "Back end  Platform  Self-check"]
    for backend in info["backends"]:
        lines.append(f"{backend['backend']:<10}{backend['platform']:<10}{_outcome(backend)}")
        lines += [f"{'':<20}{printable(fault)}" for fault in backend["checks"].values() if fault]
    return "\n".join(lines) + "\n"


def _outcome(backend: Mapping[str, Any]) -> str:
    if not backend["available"]:
        return f"unavailable: {printable(backend['reason'])}"
    failed = [kernel for kernel, fault in backend["checks"].items() if fault]
    outcome = f"FAILED: {', '.join(failed)}" if failed else f"all {len(backend['checks'])} passed"
    return outcome + (" (interpreted, for testing only)" if backend["interpreted"] else "")


def _listed(versions: Mapping[str, str | None]) -> str:
    return ", ".join(f"{name} {version or 'not installed'}" for name, version in versions.items())
