"""Add another runner's history, or any asv results folder, to this history."""

import argparse

from ..errors import Refused
from . import common, exits


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source",
        type=exits.path,
        metavar="DIR",
        help="a results folder of spbench's or asv's, or a folder of several",
    )
    common.add_results(parser)


def run(args: argparse.Namespace) -> int:
    from ..history.ingest.folders import ingest

    done = ingest(args.source, args.results)
    for fault in done.skipped:
        common.progress(f"Skipped {fault}")
    if not done.files:
        raise Refused(
            f"Nothing in {args.source} could be read. Name a folder that holds Parquet history "
            "files or asv's results."
        )
    print(done)
    return exits.FINE
