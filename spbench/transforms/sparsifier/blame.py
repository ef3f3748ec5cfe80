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
_DEPTH = 20  # Frames, through which to look past other libraries.


class Culprit(NamedTuple):
    operation: str
    at: str = ""  # The end of a sentence.
    file: str = "<unknown>"
    line: int = 0


def culprit(site: Site) -> Culprit:
    # An equation inside one of JAX's own jitted functions has no line of the user's.
    places = [
        (eqn, found)
        for eqn in site
        for place in source_info_util.summarize(eqn.source_info, _DEPTH).splitlines()[::-1]
        if (found := re.fullmatch(r"(.*?):(\d+)\b.*", place))
    ]
    if not places:
        return Culprit(_name(site[0]))
    eqn, found = min(places, key=lambda place: "-packages/" in place[1][1])
    file, line, frames = found[1], int(found[2]), getattr(eqn.source_info.traceback, "frames", ())
    called = [f.function_name for f in itertools.takewhile(lambda f: f.file_name != file, frames)]
    # One call makes many equations, so a function that the line itself names is best.
    written = re.findall(r"(\w+)\(", linecache.getline(file, line))
    name = next((name for name in called[::-1] if name in written), _name(eqn))
    return Culprit(name, f", at {found[0]}", file, line)


def _name(eqn: JaxprEqn) -> str:
    is_named = eqn.primitive.name == "jit"
    return eqn.params["name"].lstrip("_") if is_named else eqn.primitive.name
