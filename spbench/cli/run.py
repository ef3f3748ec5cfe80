"""Measure the working tree, without asv, and add the results to the history."""

import argparse

from ..errors import Refused
from . import common, exits


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_cases(parser)
    parser.add_argument("--impls", nargs="+", metavar="NAME", help="default: all")
    common.add_results(parser)
    parser.add_argument("--list", action="store_true", help="name the cases and measure nothing")


def run(args: argparse.Namespace) -> int:
    from ..harness.profiles import current_profile
    from ..harness.run import Run, by_case, only, run_case
    from ..harness.workers.worker import Worker
    from ..history.store import append, lock
    from ..suite import PROJECT

    profile, pattern = current_profile(), args.cases.pattern if args.cases else ""
    with Worker(PROJECT) as worker:
        contenders = worker.contenders(profile, pattern, versions=not args.list)
    if not contenders:
        raise Refused(f"No case of the {profile.name} profile matches {pattern!r}.")
    if args.impls:
        contenders = only(contenders, ",".join(args.impls).split(","))
    cases = by_case(contenders)
    if args.list:
        print(*cases, sep="\n")
        return exits.FINE

    started = Run.start(PROJECT, profile)
    with lock(args.results):
        pass  # A folder that cannot be written is refused before anything is measured.
    faulty = False
    for position, (name, chosen) in enumerate(cases.items(), 1):
        print(f"[{position}/{len(cases)}] {name}", flush=True)
        records = run_case(started, chosen)
        append(records, args.results)
        for each, time in zip(chosen, (r for r in records if r.metric == "time"), strict=True):
            figure = time.value and f"{time.value * 1e6:>11,.1f} us  {time.backend}".rstrip()
            print(f"  {each.impl:<9} {figure or f'{time.status}: {time.reason}'}")
            faulty |= each.is_at_fault(time.status)
    return exits.FOUND_FAULT if faulty else exits.FINE
