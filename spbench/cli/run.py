"""Measure the working tree, without asv, and add the results to the history.

A run with uncommitted edits is stored as dirty, and never counts towards a regression. It exits
with 1 if one of the project's own implementations is wrong or fails, or a file of the suite cannot
be imported.
"""

import argparse
import os
import re
import sys
from itertools import count

from ..errors import Refused
from . import common, exits


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_cases(parser)
    parser.add_argument("--impls", nargs="+", metavar="NAME", help="default: all")
    common.add_results(parser)
    parser.add_argument("--list", action="store_true", help="name the cases and measure nothing")
    common.add_suite(parser)


def run(args: argparse.Namespace) -> int:
    from spbench_runner.case import Contender
    from spbench_runner.faults import Fault

    from ..harness.progress import Countdown
    from ..harness.run import (
        Run,
        Unbuildable,
        batches,
        by_case,
        only,
        record_empty_run,
        run_batch,
        working_tree,
    )
    from ..harness.settings import current_profile
    from ..history.record import IMPORT
    from ..history.store import append, lock
    from ..history.text import printable
    from ..report.terminal.progress import render_case, render_traces

    project = common.project(args)
    profile = current_profile()
    pattern = args.cases.pattern if args.cases else ""
    try:
        side = working_tree(project, profile, common.progress, None if args.list else pattern)
    except Unbuildable as error:
        if not (args.list or project.working_tree().dirty):
            lane = os.environ.get("SPBENCH_LANE", "")
            record_empty_run(project, str(error), args.results, profile.platform, lane)
        raise
    # A file that cannot be imported may hold any case.
    unknown = [each for each in side.contenders.values() if each.impl == IMPORT]
    known = (each for each in side.contenders.values() if each.impl != IMPORT)
    if (
        not (contenders := [each for each in known if re.search(pattern, each.case)])
        and not unknown
    ):
        raise Refused(f"No case of the {profile.name} profile matches {pattern!r}.")
    if args.impls and contenders:
        contenders = only(contenders, ",".join(args.impls).split(","))
    if args.list:
        print("".join(f"{printable(case)}\n" for case in by_case(contenders)), end="")
        for source, fault in side.unimportable.items():
            common.progress(f"{source} cannot be imported: {fault.reason}")
        fails = any(each.is_at_fault(side.unimportable[each.source].status) for each in unknown)
        return exits.FOUND_FAULT if fails else exits.FINE

    cases, started = by_case(contenders := contenders + unknown), Run.start(side, profile)
    with lock(args.results):
        pass  # A folder that cannot be written is refused before anything is measured.
    faults: dict[Contender, Fault] = {}
    countdown, position = Countdown(len(cases), sys.stderr), count(1)
    countdown.advance()
    for batch in batches(contenders, profile):
        records = run_batch(started, batch, countdown.advance, faults)
        append(records, args.results)
        countdown.clear()
        for name in by_case(batch):
            rows = [record for record in records if record.case == name]
            print(f"[{next(position)}/{len(cases)}] {render_case(rows)}", flush=True)
    own = {each: fault for each, fault in faults.items() if each.is_at_fault(fault.status)}
    print(render_traces((each.case, each.impl, f.trace) for each, f in own.items()), end="")
    print(f"Stored in {args.results}. `spbench summary` shows every figure.")
    if started.revision.dirty:
        print("It has uncommitted edits, so `spbench regressions` will not judge it.")
    return exits.FOUND_FAULT if own else exits.FINE
