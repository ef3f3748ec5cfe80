"""Measures chosen cases against the working tree, without asv, and adds them to the history."""

import argparse
import re
import sys
from collections.abc import Sequence

from ..history import Record, append
from . import registry
from .case import is_our_fault
from .checkout import working_tree
from .profiles import current_profile
from .run import Run, run_case
from .worker import WorkerLost


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m spbench.suite", description=__doc__)
    parser.add_argument("--cases", default="", metavar="REGEX", help="default: all of the profile")
    parser.add_argument("--impls", nargs="+", metavar="NAME", help="default: all")
    parser.add_argument("--results", default="results", metavar="DIR", help="default: results")
    parser.add_argument("--list", action="store_true", help="name the cases and measure nothing")
    args = parser.parse_args(argv)
    try:
        return _run(args)
    except re.error as error:
        parser.error(f"--cases {args.cases!r} is not a regular expression: {error}")
    except (ValueError, OSError, WorkerLost) as error:
        parser.exit(2, f"{parser.prog}: {error}\n")


def _run(args: argparse.Namespace) -> int:
    profile = current_profile()
    cases = list(registry.cases(profile, args.cases).values())
    if not cases:
        raise ValueError(f"No case of the {profile.name} profile matches {args.cases!r}.")
    known = list(dict.fromkeys(impl for case in cases for impl in case.impls))
    impls = [name for names in args.impls or known for name in names.split(",")]
    if unknown := [name for name in impls if name not in known]:
        raise ValueError(f"These cases have no {unknown[0]!r}. Choose from {', '.join(known)}.")
    cases = [case for case in cases if case.impls.keys() & impls]
    if args.list:
        print(*(case.name for case in cases), sep="\n")
        return 0

    run = Run.start(profile, working_tree())
    faulty = False
    for position, case in enumerate(cases, 1):
        print(f"[{position}/{len(cases)}] {case.name}", flush=True)
        records = run_case(run, case, impls)
        append(records, args.results)
        print(*(_line(record) for record in records if record.metric == "time"), sep="\n")
        faulty |= any(is_our_fault(record.impl, record.status) for record in records)
    return int(faulty)


def _line(record: Record) -> str:
    if record.value is None:
        return f"  {record.impl:<9} {record.status}: {record.reason}"
    return f"  {record.impl:<9} {record.value * 1e6:>11,.1f} us  {record.backend}".rstrip()


if __name__ == "__main__":
    sys.exit(main())
