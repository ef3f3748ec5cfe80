"""Write the history as a site that opens offline."""

import argparse
from pathlib import Path

from . import common

_ASV_SITE = Path(".asv/html")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        type=lambda text: Path(text).expanduser(),
        required=True,
        metavar="DIR",
        help="the folder for index.html and its files; other files in it are left alone",
    )
    common.add_results(parser)
    common.add_cases(parser)
    parser.add_argument(
        "--accepted",
        type=lambda text: Path(text).expanduser(),
        metavar="FILE",
        help="regressions to show as accepted (default: accepted-regressions.toml, if it exists)",
    )


def run(args: argparse.Namespace) -> int:
    from ..history import load_history
    from ..history.regressions import read_accepted
    from ..report.site import write_site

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
    print(write_site(history, args.out, accepted=accepted, cases=args.cases, asv_site=_ASV_SITE))
    return common.FINE
