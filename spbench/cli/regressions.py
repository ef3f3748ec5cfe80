"""Find steps in the history's times and memory, and newly broken cases."""

import argparse
from pathlib import Path

from . import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_results(parser)
    common.add_json(parser)
    common.add_cases(parser)
    parser.add_argument(
        "--accepted",
        type=lambda text: Path(text).expanduser(),
        metavar="FILE",
        help="regressions that fail nothing (default: accepted-regressions.toml, if it exists)",
    )


def run(args: argparse.Namespace) -> int:
    from ..history import load_history
    from ..history.regressions import read_accepted, scan
    from ..report.regressions import regressions_json, render_regressions

    accepted = read_accepted(args.accepted)
    history = load_history(args.results)
    if history.empty:
        raise ValueError(
            f"There is no history in {args.results}. Run 'asv run' or 'spbench ingest', "
            "or name the results folder with --results."
        )
    if args.cases and not any(map(args.cases.search, history["case"].unique())):
        example = history["case"].iloc[-1]
        raise ValueError(f"No case matches '{args.cases.pattern}'. Names look like {example}.")
    found = scan(history, accepted, args.cases)
    if args.json:
        args.json.write_text(regressions_json(found))
    print(render_regressions(found), end="")
    return common.FOUND_FAULT if found.failing else common.FINE
