"""Exit codes and options that commands share."""

import argparse
import math
import os
import re
import sys
from pathlib import Path
from typing import Any

FINE = 0
FOUND_FAULT = 1  # A regression, or a wrong result of ours.
COULD_NOT = 2


def add_results(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--results",
        type=path,
        default="results",
        metavar="DIR",
        help="the folder that holds the history (default: results)",
    )


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--json", type=_output, metavar="FILE", help="also write the figures as JSON"
    )


def add_cases(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cases",
        type=_regex,
        metavar="REGEX",
        help="only cases with a match in their name, such as 'matmul/vec'",
    )


def add_accepted(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--accepted",
        type=path,
        metavar="FILE",
        help="regressions that fail nothing (default: accepted-regressions.toml, if it exists)",
    )


def shown_results(results: Path) -> Path:
    """The folder to show. Without a history of one's own that is the reference run, with a note."""
    from ..history.store import history_files

    if history_files(results):
        return results
    installed = [] if results != Path("results") else sys.modules["spbench"].__path__
    for folder in (results, *map(Path, installed)):
        if history_files(folder / "reference"):
            progress(
                f"spbench: there are no measurements in {results}, so this is the reference run, "
                "from another machine. 'make bench' or 'spbench bench FILE' measures this one."
            )
            return folder / "reference"
    return results


def history_in(results: Path, cases: re.Pattern[str] | None = None) -> Any:
    """The history, unless it is empty or has none of the cases."""
    from ..history import load_history

    history = load_history(results)
    if history.empty:
        raise ValueError(
            f"There is no history in {results}. Run 'asv run' or 'spbench ingest', "
            "or name the results folder with --results."
        )
    if cases and not any(map(cases.search, history["case"].unique())):
        example = history["case"].iloc[-1]
        raise ValueError(f"No case matches '{cases.pattern}'. Names look like {example}.")
    return history


def add_paired(parser: argparse.ArgumentParser) -> None:
    add_cases(parser)
    parser.add_argument(
        "--impls",
        type=lambda text: text.split(","),
        metavar="NAME,...",
        help="default: spbench and prepared, and stock JAX too when the JAX releases differ",
    )
    parser.add_argument(
        "--budget",
        type=positive,
        default=480,
        metavar="SECONDS",
        help="the most time that a comparison spends on timing (default: 480)",
    )
    add_json(parser)


def progress(message: str) -> None:
    from ..report import printable

    print(printable(message), file=sys.stderr, flush=True)


def positive(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")
    return value


def _output(text: str) -> Path:
    """Refuses now what could not be written after a long run."""
    target = path(text)
    if target.is_dir() or not os.access(target if target.exists() else target.parent, os.W_OK):
        raise argparse.ArgumentTypeError(f"cannot write to {text!r}")
    return target


def path(text: str) -> Path:
    return Path(text).expanduser()


def _regex(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a regular expression: {error}") from None
