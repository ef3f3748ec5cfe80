"""What is measured on a user's matrix."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from ...errors import Refused


@dataclass(frozen=True)
class Operation:
    name: str  # As in the suite, without the matrix: `matmul/vec`.
    title: str
    columns: int = 0  # Of the dense operand, if there is one.

    @property
    def family(self) -> str:
        return self.name.partition("/")[0]


def operations(columns: Collection[int], pattern: re.Pattern[str] | None = None) -> list[Operation]:
    """Within a family, the cheapest comes first."""
    products, gradients = [], []
    for count in sorted(set(columns)):
        name, words = ("vec", "a vector") if count == 1 else (f"cols{count}", f"{count} columns")
        products.append(Operation(f"matmul/{name}", f"Product with {words}", count))
        words = "1 column" if count == 1 else words
        gradients.append(Operation(f"grad/cols{count}", f"Gradient with {words}", count))
    sums = [Operation("reduce/rows", "Row sums"), Operation("reduce/cols", "Column sums")]
    every = products + sums + gradients
    if pattern is None:
        return every
    if chosen := [operation for operation in every if pattern.search(operation.name)]:
        return chosen
    names = ", ".join(operation.name for operation in every)
    raise Refused(f"No case matches '{pattern.pattern}'. The cases are {names}.")
