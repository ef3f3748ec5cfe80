"""Short blocks in turn, so that a change in the machine's speed meets every side alike."""

import random
from collections.abc import Callable, Mapping
from typing import TypeVar

_Side = TypeVar("_Side")


def take_turns(
    blocks: Mapping[_Side, int], block: Callable[[_Side, bool], float], rng: random.Random
) -> dict[_Side, list[float]]:
    """Each side's readings. `block` is told whether it is the side's first.

    Every order is used backwards too, so no side is ahead of another more often. A side with
    fewer blocks sits out evenly spaced passes.
    """
    passes = max(blocks.values(), default=0)
    forwards = [rng.sample(list(blocks), len(blocks)) for _ in range((passes + 1) // 2)]
    orders = rng.sample(forwards + [order[::-1] for order in forwards], passes)
    readings: dict[_Side, list[float]] = {side: [] for side in blocks}
    for done, order in enumerate(orders):
        for side in order:
            if len(readings[side]) < (done + 1) * blocks[side] / passes - 0.5:
                readings[side].append(block(side, not readings[side]))
    return readings
