"""Measures chosen cases against the working tree, without asv, and adds them to the history."""

import argparse
import subprocess
import sys
from collections.abc import Sequence

from ..cli import exits
from ..errors import Refused
from ..history import Record, append
from ..history.store import lock
from .worker import WorkerLost


def main(argv: Sequence[str] | None = None) -> int:
    parser = exits.Parser(prog="python -m spbench.suite", description=__doc__)
    parser.add_argument(
        "--cases", type=exits.regex, default="", metavar="REGEX", help="default: all of the profile"
    )
    parser.add_argument("--impls", nargs="+", metavar="NAME", help="default: all")
    parser.add_argument(
        "--results", type=exits.path, default="results", metavar="DIR", help="default: results"
    )
    parser.add_argument("--list", action="store_true", help="name the cases and measure nothing")
    args = parser.parse_args(argv)
    code = exits.exit_code(lambda: _run(args))
    if code == exits.COULD_NOT:
        sys.exit(code)  # As for an argument that the parser refuses.
    return code


def _run(args: argparse.Namespace) -> int:
    try:
        return _measure(args)
    except WorkerLost as error:
        raise Refused(str(error)) from error
    except subprocess.CalledProcessError as error:
        raise Refused(f"git cannot say which commit this is: {error.stderr}") from error


def _measure(args: argparse.Namespace) -> int:
    # These import JAX, which is slow and refuses a bad setting in the environment.
    from . import registry
    from .case import is_our_fault
    from .checkout import working_tree
    from .profiles import current_profile
    from .run import Run, run_case

    pattern = args.cases.pattern
    profile = current_profile()
    cases = list(registry.cases(profile, pattern).values())
    if not cases:
        raise Refused(f"No case of the {profile.name} profile matches {pattern!r}.")
    known = list(dict.fromkeys(impl for case in cases for impl in case.impls))
    impls = [name for names in args.impls or known for name in names.split(",")]
    if unknown := [name for name in impls if name not in known]:
        raise Refused(f"These cases have no {unknown[0]!r}. Choose from {', '.join(known)}.")
    cases = [case for case in cases if case.impls.keys() & impls]
    if args.list:
        print(*(case.name for case in cases), sep="\n")
        return exits.FINE

    run = Run.start(profile, working_tree())
    with lock(args.results):
        pass  # A folder that cannot be written is refused before anything is measured.
    faulty = False
    for position, case in enumerate(cases, 1):
        print(f"[{position}/{len(cases)}] {case.name}", flush=True)
        records = run_case(run, case, impls)
        append(records, args.results)
        print(*(_line(record) for record in records if record.metric == "time"), sep="\n")
        faulty |= any(is_our_fault(record.impl, record.status) for record in records)
    return exits.FOUND_FAULT if faulty else exits.FINE


def _line(record: Record) -> str:
    if record.value is None:
        return f"  {record.impl:<9} {record.status}: {record.reason}"
    return f"  {record.impl:<9} {record.value * 1e6:>11,.1f} us  {record.backend}".rstrip()


if __name__ == "__main__":
    sys.exit(main())
