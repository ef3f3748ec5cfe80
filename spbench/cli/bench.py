"""Measure your own matrices, and say what to use.

It times products, sums and gradients for every implementation on this device. It needs no
checkout, and writes nothing to the current folder or the history. `JAX_PLATFORMS` picks the
device.

A FILE of the form Group/Name is downloaded once from the SuiteSparse Matrix Collection, unless it
has a dot in it, or it or its first part exists here.

Of a matrix's structure, skew is the longest row over the mean one, bandwidth the largest distance
of an entry from the diagonal, and block fill how full the aligned tiles are that hold any entry.
Among ties within 15% of the fastest, the advice prefers what runs under jit, and then what needs
no preparation. SciPy has no half precision, and MKL is measured in single precision only.

Products and gradients use the file's values, rounded to the type. Sums get seeded values, as does a
file with only ones, only zeros, an infinity, a NaN or sums that could overflow, since its results
could not be checked. A file with no entries, or with values that the type cannot hold, is refused.

Cheap cases run first, and each implementation gets a share of the budget that is left. One that
overruns is skipped, so raise --budget to measure it. Dense is skipped above 512 MiB, and anything
else that would take over half of the free memory, or a quarter in scratch.

It exits with 1 if one of ours was wrong or failed, and with 2 if a matrix could not be read or
measured. The other matrices still run.
"""

import argparse
import json
import re
from itertools import takewhile
from typing import Any

from ..errors import Refused
from . import common, exits

_DTYPES = ("float32", "float64", "bfloat16", "float16", "complex64", "complex128")
_MAX_COLUMNS = 2**20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="*",
        action="extend",
        default=[],
        metavar="FILE",
        help="a matrix file or an edge list, or a SuiteSparse name such as HB/bcsstk16",
    )
    parser.add_argument(
        "--columns",
        nargs="+",
        action=_Columns,
        default=[],
        metavar="N",
        help="columns of the dense operand; 1 is a vector (default: 1 64)",
    )
    parser.add_argument(
        "--dtype",
        choices=_DTYPES,
        metavar="TYPE",
        help=f"{', '.join(_DTYPES)} (default: float32, or complex64 for a complex file)",
    )
    parser.add_argument(
        "--budget",
        type=common.positive,
        default=45,
        metavar="SECONDS",
        help="the most time spent measuring each matrix (default: 45)",
    )
    parser.add_argument(
        "--format",
        choices=("edges", "weighted-edges"),
        help="for an edge list that could mean something else",
    )
    parser.add_argument("--part", metavar="NAME", help="which matrix, of a file that holds several")
    parser.add_argument(
        "--edge-columns",
        default=(),
        metavar="SOURCE,TARGET[,WEIGHT]",
        help="an edge list's columns, by their names or by their numbers from 1",
    )
    parser.add_argument(
        "--renumber", action="store_true", help="number an edge list's nodes 0, 1, 2 and so on"
    )
    common.add_cases(parser)
    common.add_json(parser)


def run(args: argparse.Namespace) -> int:
    from ..advice.bench.operations import operations
    from ..advice.bench.session import measure_subject
    from ..advice.bench.subject import load_subject
    from ..history.record import is_our_fault
    from ..matrices.collection import locate
    from ..report.terminal.bench import as_json, render_measured, render_structure

    if not args.files:
        raise Refused("Name a matrix FILE, or a SuiteSparse matrix such as HB/bcsstk16.")
    chosen = operations(args.columns or (1, 64), args.cases)
    names = list(dict.fromkeys(args.files))
    paths = locate(names, common.progress)
    if args.json and args.json.exists() and any(map(args.json.samefile, paths)):
        raise Refused(f"--json would overwrite the matrix {args.json}. Name another file.")

    matrices: list[dict[str, Any]] = []
    errors, faulty = [], False

    def refuse(name: str, message: str) -> None:
        common.progress(f"spbench: {message}")
        errors.append({"matrix": name, "error": message})

    for name, path in zip(names, paths, strict=True):
        try:
            subject = load_subject(
                path,
                args.dtype,
                format=args.format,
                part=args.part,
                renumber=args.renumber,
                edge_columns=args.edge_columns,
            )
        except (Refused, OSError) as error:
            refuse(name, f"{path}: {error.strerror}." if isinstance(error, OSError) else str(error))
            continue
        print("\n" * bool(matrices) + render_structure(name, subject), flush=True)
        try:
            measured = measure_subject(subject, chosen, args.budget, common.progress)
        except Refused as error:
            refuse(name, f"{name}: {error}")
            continue
        print(render_measured(name, measured), flush=True)
        matrices.append(as_json(name, subject, measured))
        results = [result for found in measured.results.values() for result in found]
        if any(is_our_fault(result.impl, result.status) for result in results):
            faulty = True
        elif not any(result.status == "ok" for result in results):
            refuse(name, f"{name}: nothing could be measured: {results[0].reason}.")
    document = {"matrices": matrices, "errors": errors}
    common.write_json(args, lambda: json.dumps(document, indent=2, allow_nan=False) + "\n")
    return exits.COULD_NOT if errors else exits.FOUND_FAULT if faulty else exits.FINE


class _Columns(argparse.Action):
    """Takes the counts that follow, and leaves `--columns 8 a.mtx` its file."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        args: argparse.Namespace,
        words: Any,
        option: str | None = None,
    ) -> None:
        counts = [words[0], *takewhile(re.compile(r"[-0-9,.]+").fullmatch, words[1:])]
        args.files = [*args.files, *words[len(counts) :]]
        for word in ",".join(counts).split(","):
            if not word.isdecimal() or not 1 <= float(word) <= _MAX_COLUMNS:
                message = f"{word!r} is not a whole number from 1 to {_MAX_COLUMNS}"
                raise argparse.ArgumentError(self, message)
            args.columns = [*args.columns, int(word)]
