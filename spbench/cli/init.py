"""Set up another project: the setting, an example, asv's files and the workflows.

It finds the benchmarks that you have, and adds `suite` under `[tool.spbench]` in pyproject.toml.
Otherwise it writes only files that are not there yet: .github/workflows/spbench-*.yml,
benchmarks/example.py if you have no benchmarks, and asv.conf.json with asv_benchmarks/ unless you
use asv already.
"""

import argparse
import os
from pathlib import Path

from . import exits


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--suite",
        type=exits.path,
        metavar="PATH",
        help="the folder or file of benchmarks (default: those that it finds, or else benchmarks)",
    )
    parser.add_argument(
        "--label", default="", help="compare only the pull requests that have this label"
    )
    parser.add_argument(
        "--url",
        help="the git URL from which the workflows install spbench, with @TAG to pin it "
        "(default: where this copy came from)",
    )


def run(args: argparse.Namespace) -> int:
    from ..harness.scaffold import init
    from ..history.text import printable

    def shown(path: Path) -> str:
        return printable(os.path.relpath(path))

    done = init(Path.cwd(), args.suite, args.url, args.label)
    for path in done.written:
        print(f"{'Set the suite in' if path.name == 'pyproject.toml' else 'Wrote'} {shown(path)}")
    for path in done.kept:
        print(f"Kept {shown(path)}, which was already there")
    print(f"\nThe benchmarks are in '{shown(done.suite)}'.")
    if done.other_scripts:
        others = ", ".join(map(shown, done.other_scripts))
        print(
            f"That script is timed whole. For another, pass --suite or edit the setting: {others}"
        )
    if done.example:
        print(f"Edit {shown(done.example)} to measure your own functions.")
    print("Judge your last commit with: spbench compare HEAD~1 HEAD")
    if any(path.suffix == ".yml" for path in done.written):
        print(
            f"The workflows install spbench from {done.url}."
            if done.url
            else "This spbench did not come from an https git URL, and the workflows need one. Put "
            "it in the repository variable SPBENCH_URL, or between the empty quotes in each."
        )
    return exits.FINE
