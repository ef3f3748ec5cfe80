"""Write the history as a site that opens offline.

The site is index.html and the folder spbench-report/. Writing again replaces only the files in
that folder's manifest.json. If any other file is in the way, the command names it and writes
nothing. If `asv publish` has built .asv/html, that site is copied in and linked, and needs a web
server.

It exits with 0 once the site is written, whatever it shows.
"""

import argparse
from pathlib import Path

from . import common, exits

_ASV_SITE = Path(".asv/html")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        type=exits.path,
        required=True,
        metavar="DIR",
        help="the folder for index.html and its files; other files in it are left alone",
    )
    common.add_results(parser)
    common.add_suite(parser, stored=True)
    common.add_cases(parser)
    common.add_accepted(parser)


def run(args: argparse.Namespace) -> int:
    from ..history.regressions import read_trials
    from ..report.site import write_site

    history = common.history_in(results := common.shown_results(args), args.cases)
    trials = read_trials(results)
    page = write_site(
        history,
        args.out,
        accepted=common.accepted(args, history),
        margin_of=common.project(args).margin_of,
        trials=trials,
        cases=args.cases,
        asv_site=_ASV_SITE,
        is_reference=results != args.results or results.parts[-2:] == ("results", "reference"),
    )
    print(page)
    return exits.FINE
