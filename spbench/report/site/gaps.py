"""What does not run."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from ..cases import Figures, impl_order
from .latest import Reading

STOCK = (
    *("dense", "dense-rev", "dense-tf32", "bcoo", "bcsr", "stock-sparsify", "jax-cusparse"),
    *("jacfwd", "jacrev", "spsolve"),
)
_FAULTS = ("wrong", "failed", "unsupported", "skipped")


@dataclass(frozen=True)
class Gap:
    """The cases on which one implementation has one fault."""

    impl: str
    status: str
    reason: str  # That of the first case. The others differ only in their numbers.
    readings: list[Reading]


def gaps(readings: list[Reading], counts: Callable[[Figures], bool]) -> list[Gap]:
    """The standing faults of some implementations. A case that all of them skip is none."""
    found = defaultdict(list)
    for reading in readings:
        ran = any(result.status != "skipped" for result in reading.results.values())
        for impl, result in reading.results.items() if ran else ():
            if counts(result) and impl in reading.newest and result.status in _FAULTS:
                found[impl, result.status, re.sub(r"\d[\d.,e+-]*", "", result.reason)].append(
                    reading
                )
    order = sorted(found, key=lambda key: (impl_order(key[0]), _FAULTS.index(key[1])))
    return [Gap(*key[:2], found[key][0].results[key[0]].reason, found[key]) for key in order]
