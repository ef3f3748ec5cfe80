"""Which operation, on which of the user's lines, an equation came from."""

import itertools
import linecache
import re
from pathlib import Path
from typing import NamedTuple

from jax.extend import source_info_util

from ..jaxprs import JaxprEqn, Site

# Messages name the user's line, not ours.
source_info_util.register_exclusion(str(Path(__file__).parents[2]) + "/")


class Culprit(NamedTuple):
    operation: str
    at: str = ""  # The end of a sentence.
    file: str = "<unknown>"
    line: int = 0


def culprit(site: Site) -> Culprit:
    # An equation inside one of JAX's own jitted functions has no line of the user's.
    for eqn in site:
        place, traceback = source_info_util.summarize(eqn.source_info), eqn.source_info.traceback
        if place and traceback and (found := re.match(r"(.*?):(\d+)\b", place)):
            file, line = found[1], int(found[2])
            inside = itertools.takewhile(lambda f, at=file: f.file_name != at, traceback.frames)  # type: ignore[misc]
            called = [frame.function_name for frame in inside][::-1]
            # One call makes many equations, so a function that the line itself names is best.
            written = re.findall(r"(\w+)\(", linecache.getline(file, line))
            name = next((name for name in called if name in written), _name(eqn))
            return Culprit(name, f", at {place}", file, line)
    return Culprit(_name(site[0]))


def _name(eqn: JaxprEqn) -> str:
    is_named = eqn.primitive.name == "jit"
    return eqn.params["name"].lstrip("_") if is_named else eqn.primitive.name
