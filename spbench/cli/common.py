"""Exit codes and options that commands share."""

import argparse
import re
from pathlib import Path

FINE = 0
FOUND_FAULT = 1  # A regression, or a wrong result of ours.
COULD_NOT = 2


def add_results(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--results",
        type=_path,
        default="results",
        metavar="DIR",
        help="the folder that holds the history (default: results)",
    )


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", type=_path, metavar="FILE", help="also write the figures as JSON")


def add_cases(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cases",
        type=_regex,
        metavar="REGEX",
        help="only cases with a match in their name, such as 'matmul/vec'",
    )


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _regex(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a regular expression: {error}") from None
