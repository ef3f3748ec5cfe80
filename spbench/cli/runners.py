"""Print the nightly workflow's jobs as JSON, from the SPBENCH_*_RUNNER variables."""

import argparse
import json
import os

from . import exits

# The Makefile locks every lane but `newest`, which needs a Python that JAX still supports.
_PYTHONS = {"pinned": "3.11", "newest": "3.12"}
_JOBS = (
    ("CPU", "cpu", "pinned"),
    ("CPU", "cpu", "newest"),
    ("GPU", "cuda", "pinned"),
    ("TPU", "tpu", "pinned"),
)
_DEFAULTS = {"CPU": "ubuntu-latest"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """There are none."""


def run(args: argparse.Namespace) -> int:
    jobs = [
        {"platform": platform, "lane": lane, "python": _PYTHONS[lane], "runner": runner}
        for kind, platform, lane in _JOBS
        if (runner := os.environ.get(f"SPBENCH_{kind}_RUNNER", "").strip() or _DEFAULTS.get(kind))
    ]
    print(json.dumps(jobs))
    return exits.FINE
