"""Measure the working tree, without asv, and add the results to the history."""

import argparse
import sys
from itertools import count

from ..errors import Refused
from . import common, exits


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_cases(parser)
    parser.add_argument("--impls", nargs="+", metavar="NAME", help="default: all")
    common.add_results(parser)
    parser.add_argument("--list", action="store_true", help="name the cases and measure nothing")


def run(args: argparse.Namespace) -> int:
    from ..harness.profiles import current_profile
    from ..harness.progress import Countdown
    from ..harness.run import Run, only, run_batch
    from ..harness.schedule import batches, by_case
    from ..harness.workers.worker import Worker
    from ..history import units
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
    faulty, countdown = False, Countdown(len(cases), sys.stderr)
    position = count(1)
    countdown.advance()
    for batch in batches(contenders, profile):
        records = run_batch(started, batch, countdown.advance)
        append(records, args.results)
        countdown.clear()
        times = {(r.case, r.impl): r for r in records if r.metric == "time"}
        for name, chosen in by_case(batch).items():
            print(f"[{next(position)}/{len(cases)}] {name}")
            for each in chosen:
                time = times[name, each.impl]
                figure = f"{time.status}: {time.reason}"
                if time.value and time.low and time.high:
                    reach = units.reach(time.value, (time.low, time.high))
                    figure = f"{time.value * 1e6:>11,.1f} us {reach:>6}  {time.backend}".rstrip()
                print(f"  {each.impl:<9} {figure}", flush=True)
                faulty |= each.is_at_fault(time.status)
    print(f"Stored in {args.results}. `spbench summary` says who wins.")
    return exits.FOUND_FAULT if faulty else exits.FINE
