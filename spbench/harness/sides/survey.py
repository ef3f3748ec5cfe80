"""What a side's suite holds, found out in a way that survives any of its files."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from spbench_runner.case import Contender
from spbench_runner.faults import REFUSED, Fault
from spbench_runner.loaders.sources import find_sources
from spbench_runner.profiles import Profile

from ...errors import Refused
from ...history.record import IMPORT
from ..settings import named_platform
from ..worker import Worker, WorkerLost
from .side import Side


def survey(
    side: Side,
    profile: Profile,
    full: bool = False,
    versions: str | None = None,
    start: Callable[..., Worker] = Worker,
) -> Side:
    """Fills the side in, with the options of `Suite.contenders`.

    A file that cannot be imported is a contender by itself, so that its fault is a result.
    """
    if side.failure:
        return side
    forms = find_sources(side.suite)
    side.sources, side.unimportable = list(forms), {}
    while True:
        with start(side, profile, preallocate=False) as worker:
            try:
                found = _listed(worker, full=full, versions=versions)
                side.described = worker.request("describe")
                faults = worker.request("unimportable", raw=True)
                side.unimportable |= {k: worker.scrubber.fault(**v) for k, v in faults.items()}
                if versions is not None:
                    with suppress(Fault):  # Last, since it may load a library that crashes.
                        side.versions = worker.request("declared", name="software") or side.versions
                break
            except Fault as fault:
                if not (isinstance(fault, WorkerLost) and fault.importing):
                    raise Refused(f"JAX cannot start with these settings: {fault}") from fault
                side.unimportable |= dict.fromkeys(fault.importing, fault)
                side.sources = [name for name in side.sources if name not in fault.importing]
    for refusal in (fault for fault in side.unimportable.values() if fault.status == REFUSED):
        raise Refused(refusal.reason)
    if (named := named_platform()) not in ("cpu", platform := side.described["platform"]):
        raise Refused(f"JAX_PLATFORMS asks for {named}, but JAX runs on {platform}.")

    side.sources = list(dict.fromkeys(each.source for each in found if each.is_benchmark))
    if any(each.version and forms.get(each.source) == "cases" for each in found):
        # Unseeded data would give a new version every night, and so no series to judge.
        with start(side, profile, preallocate=False) as worker:
            if unsteady := set(found) - set(_listed(worker, full=full, versions=versions)):
                outlines = _listed(worker, full=full, versions=versions, outline=True)
                steady = {each.name: each for each in outlines}
                found = [steady.get(c.name, c) if c in unsteady else c for c in found]
    found += [Contender(source, IMPORT, jit=False, source=source) for source in side.unimportable]
    side.contenders = {each.name: each for each in found}
    return side


def refuse_if_empty(side: Side) -> None:
    if not any(each.is_benchmark for each in side.contenders.values()):
        left_out = " that `ignore` leaves in" * bool(side.project.ignore)
        raise Refused(
            f"There is no benchmark in {side.project.suite}{left_out}: no test that takes the "
            "`benchmark` fixture, no asv or google_benchmark function, and no cases(profile). "
            "To time a plain script, name its file with --suite."
        )


def _listed(worker: Worker, **options: Any) -> list[Contender]:
    return [Contender(**fields) for fields in worker.request("contenders", raw=True, **options)]
