"""Which cases share their processes, and which implementations need another one."""

import math
from collections.abc import Iterator, Sequence
from statistics import median

from ..history.groups import grouped
from ..stats.intervals import ratio_of
from .case import Contender
from .profiles import Profile
from .workers.measure import Entry

_FAR_BEHIND = 20
_FEWEST_PROCESSES = 3
# The half-widths that are good enough: of a ratio, of a wide gap's, and of a tie's.
_ENOUGH, _ENOUGH_FAR_BEHIND, _ENOUGH_FOR_A_TIE = 0.06, 0.1, 0.05
_SLOWEST_SECONDS = 1  # A longer call is its own average over the machine's moods.


def by_case(contenders: Sequence[Contender]) -> dict[str, list[Contender]]:
    return grouped(contenders, lambda contender: contender.case)


def batches(contenders: Sequence[Contender], profile: Profile) -> Iterator[list[Contender]]:
    """Whole cases that need the same devices, in batches of about equal size."""
    for alike in grouped(contenders, lambda contender: contender.devices).values():
        cases = list(by_case(alike).values())
        size = math.ceil(len(cases) / math.ceil(len(cases) / profile.batch_cases))
        for start in range(0, len(cases), size):
            yield [contender for case in cases[start : start + size] for contender in case]


def still_open(entries: Sequence[Entry], profile: Profile) -> list[Entry]:
    """Those of one case that another process could tell more about."""
    timed = [entry for entry in entries if entry.blocks and not entry.fault]
    if not timed:
        return []
    best = min((entry.by_process for entry in timed), key=median)
    done = max(len(entry.blocks) for entry in timed)
    running = [entry for entry in timed if len(entry.blocks) == done]

    def is_open(entry: Entry) -> bool:
        times = entry.by_process
        if min(times) > _SLOWEST_SECONDS:
            return done < _FEWEST_PROCESSES - 1
        if done < _FEWEST_PROCESSES:
            return True
        behind = ratio_of(times, best)
        # The leaders decide the answer, so they may take longer.
        if entry.spent_seconds > profile.spend_seconds * (2 if behind.value < 2 else 1):
            return False
        if behind.value > _FAR_BEHIND:
            return behind.reach > _ENOUGH_FAR_BEHIND
        ratios = [ratio_of(times, other.by_process) for other in running if other is not entry]
        wide = (r.reach > (_ENOUGH_FOR_A_TIE if r.is_tie else _ENOUGH) for r in ratios)
        return done < profile.processes or any(wide)

    return list(filter(is_open, running)) if done < profile.most_processes else []
