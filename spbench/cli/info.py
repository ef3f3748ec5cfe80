"""Show the devices, back ends and versions, with a self-check of each kernel.

It says why a back end is unavailable, and exits with 1 if a self-check fails.
"""

import argparse
import json

from . import common, exits


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_json(parser)


def run(args: argparse.Namespace) -> int:
    from ..advice.installation import describe_installation
    from ..report.terminal.info import render_info

    info = describe_installation()
    common.write_json(args, lambda: json.dumps(info, indent=2, allow_nan=False) + "\n")
    print(render_info(info), end="")
    faults = (fault for backend in info["backends"] for fault in backend["checks"].values())
    return exits.FOUND_FAULT if any(faults) else exits.FINE
