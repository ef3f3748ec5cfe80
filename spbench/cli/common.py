"""Options and steps that commands share."""

import argparse
import io
import math
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import Refused
from .exits import path, regex

if TYPE_CHECKING:
    import pandas as pd

    from ..harness.compare.pairing import Options
    from ..harness.project import Project
    from ..history.regressions import Accepted

_BUDGET_SECONDS = 480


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
        type=regex,
        metavar="REGEX",
        help="only cases with a match in their name, such as 'matmul/vec'",
    )


def add_suite(parser: argparse.ArgumentParser, stored: bool = False) -> None:
    """`stored` is for a command that reads results, which name their own project."""
    parser.add_argument(
        "--suite",
        type=path,
        metavar="PATH",
        help="a folder or file of benchmarks (default: suite under [tool.spbench] in "
        "pyproject.toml, or else spbench's own)" + "; stored results know theirs" * stored,
    )


def project(args: argparse.Namespace, with_commits: bool = False) -> "Project":
    """Away from any project, spbench's own suite can be run, but it has no commits to compare."""
    from ..advice.installation import INSTALLED
    from ..harness.project import repository
    from ..harness.scaffold.existing import existing_suite
    from ..harness.settings import find_project, locate

    found = find_project(Path.cwd(), args.suite)
    if with_commits and repository() and not found:
        # As on a branch that began before `spbench init`.
        if not (suite := existing_suite(locate(Path.cwd())[1])):
            raise Refused(
                "This project has no suite of its own yet. Run 'spbench init', or pass --suite."
            )
        progress(f"pyproject.toml names no suite, so this is --suite {os.path.relpath(suite)}.")
        found = find_project(Path.cwd(), suite)
    return found or INSTALLED


def paired_project(args: argparse.Namespace, commit: str | None) -> "Project":
    """Without a commit, the suite stands alone, and only the releases of JAX differ."""
    from ..harness.settings import standalone

    if commit:
        return project(args, with_commits=True)
    if not (args.suite and (args.base_jax or args.head_jax)):
        raise Refused("Name a commit, or give --suite with --base-jax and --head-jax.")
    return standalone(Path.cwd(), args.suite)


def accepted(args: argparse.Namespace, history: "pd.DataFrame") -> "list[Accepted]":
    from ..harness.compare.acceptance import as_measured
    from ..history.regressions.accepted import DEFAULT_FILE, read_accepted

    if not (entries := read_accepted(args.accepted)):
        return []
    runs = history[~history["dirty"]].sort_values(["committed", "started"])
    return as_measured(entries, args.accepted or DEFAULT_FILE, list(runs["commit"].unique()))


def add_accepted(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--accepted",
        type=path,
        metavar="FILE",
        help="regressions that fail nothing (default: accepted-regressions.toml, if it exists)",
    )


def add_author(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--author", metavar="LOGIN", help="with a GitHub App's token, its login, as in 'app[bot]'"
    )


def write_json(args: argparse.Namespace, text: Callable[[], str]) -> None:
    if args.json:
        from ..history.files import write_text

        write_text(args.json, text())


def print_markdown(text: str) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # What GitHub reads, whatever the locale.
    print(text, end="", flush=True)


def shown_results(args: argparse.Namespace) -> Path:
    """The folder to show. Without a history of one's own that is the reference run, with a note."""
    from ..history.store import history_files

    if history_files(results := args.results) or project(args).label:
        return results
    installed = [] if results != Path("results") else sys.modules["spbench"].__path__
    for folder in (results, *map(Path, installed)):
        if history_files(folder / "reference"):
            progress(
                f"spbench: there are no measurements in {results}, so this is the reference run, "
                "from another machine. 'spbench run' or 'spbench bench FILE' measures this one."
            )
            return folder / "reference"
    return results


def history_in(results: Path, cases: re.Pattern[str] | None = None) -> "pd.DataFrame":
    """The history, unless it is empty or has none of the cases."""
    from ..history import load_history

    history = load_history(results)
    if history.empty:
        raise Refused(
            f"There is no history in {results}. Run 'spbench run', 'asv run' or 'spbench ingest', "
            "or name the results folder with --results."
        )
    if cases and not any(map(cases.search, history["case"].unique())):
        example = history["case"].iloc[-1]
        raise Refused(f"No case matches '{cases.pattern}'. Names look like {example}.")
    return history


def add_sides(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--all", action="store_true", help="time the commits even if they differ only in the manual"
    )
    for side in ("base", "head"):
        parser.add_argument(
            f"--{side}-jax", metavar="VERSION", help=f"run the {side} on this JAX release"
        )


def options(args: argparse.Namespace, project: "Project") -> "Options":
    """From `add_paired`, and from `add_sides` if the command has those."""
    from ..harness.compare.pairing import Options

    base_jax, head_jax = (getattr(args, name, None) for name in ("base_jax", "head_jax"))
    cases, time_all = args.cases and args.cases.pattern, getattr(args, "all", False)
    chosen = cases, args.impls, time_all, base_jax, head_jax, args.profile
    if args.budget:
        return Options(args.budget, *chosen)
    return Options(_BUDGET_SECONDS, *chosen, calm_seconds=project.calm_budget)


def add_paired(parser: argparse.ArgumentParser) -> None:
    add_suite(parser)
    add_cases(parser)
    parser.add_argument(
        "--profile",
        default=os.environ.get("SPBENCH_PROFILE") or None,
        help="smoke, default or full: whose cases --cases picks from (default: SPBENCH_PROFILE)",
    )
    parser.add_argument(
        "--impls",
        type=lambda text: text.split(","),
        metavar="NAME,...",
        help="default: all of the project's own, and jitted rivals when the JAX releases differ",
    )
    parser.add_argument(
        "--budget",
        type=positive,
        metavar="SECONDS",
        help="the time that a comparison spends on precision; its first pairs are taken regardless "
        f"(default: {_BUDGET_SECONDS}, or the project's calm-budget if nothing looks slower)",
    )
    add_json(parser)


def progress(message: str) -> None:
    from ..history.text import printable

    print(f"{printable(message)}\n", end="", file=sys.stderr, flush=True)  # Whole, from any thread.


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
    with suppress(OSError):  # Such as a name that is too long.
        place = target if target.exists() else target.parent
        if not target.is_dir() and target.parent.is_dir() and os.access(place, os.W_OK):
            return target
    raise argparse.ArgumentTypeError(f"cannot write to {text!r}")
