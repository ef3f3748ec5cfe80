"""Which columns of an edge list hold the source, the target and the weight."""

import re
from collections.abc import Sequence

from ...faults import FormatError, quote

ASK = "Name the source, the target and any weight in edge_columns, or number them from 1"
EITHER = "Pass format 'edges' to read only the first two columns, or 'weighted-edges' for three"
_OF_NODE = r"(.?(node|id|index))*"
_PAIRS = (
    (f"(source|src|from){_OF_NODE}", f"(target|tgt|dst|dest|destination|to){_OF_NODE}"),
    (f"row{_OF_NODE}", f"col(umn)?{_OF_NODE}"),
    ("u", "v"),
    ("i", "j"),
)
_WEIGHT = r"(edge.?)?(weights?|values?|val|data|sign|rating|w)"
_INDEX = r"|unnamed: \d+"  # As pandas and R head their row labels.
_NO_WEIGHT = r"(edge.?)?(id|index|key)|time(stamp)?|date|unixts|ts?"
_WORDS = r"(?!(n/?a|nan|null|none|true|false|inf\w*)$)[^\W\d]\D*"


def names_nodes(names: Sequence[str]) -> bool:
    return any(_named(names, source) and _named(names, target) for source, target in _PAIRS)


def starts_with_no_node(names: Sequence[str]) -> bool:
    """As a spreadsheet's `#` over its row numbers does, which looks like a comment."""
    return bool(_named(names[:2], f"{_INDEX}|{_WEIGHT}|{_NO_WEIGHT}"))


def are_named(names: Sequence[str]) -> bool:
    return not are_defaults([name for name in names if not _named([name], _INDEX)])


def are_defaults(names: Sequence[str]) -> bool:
    """Whether they are what pandas or R calls columns that have no names."""
    counted = list(map(str, range(len(names) + 1)))
    return list(names) in (counted[:-1], *([x + n for n in counted[1:]] for x in "VX"))


def chosen(wanted: Sequence[str | int], names: Sequence[str], count: int) -> list[int]:
    """The places of the columns that the user has named or numbered."""
    places = []
    for column in wanted:
        if isinstance(column, str) and names.count(column) == 1:
            places.append(names.index(column))
        elif re.fullmatch("[0-9]{1,9}", str(column)) and 1 <= int(column) <= count:
            places.append(int(column) - 1)
        else:
            listed = ", ".join(map(quote, names[:9])) or f"numbered from 1 to {count}"
            raise FormatError(f"no one column is {quote(str(column))}. They are {listed}")
    if len(set(places)) != len(places) or len(places) not in (2, 3):
        raise FormatError("edge_columns must be two or three different columns")
    return places


def found(names: Sequence[str], cells: Sequence[str]) -> list[int]:
    """Their places, from the header if there is one, and the first edge. It never guesses."""
    if not names:
        return _by_position([i for i, cell in enumerate(cells) if cell or any(cells[:i])], cells)
    left = [i for i in range(len(names)) if i not in _named(names, _INDEX)]
    if not are_named(names):
        return _by_position(left, cells)
    pairs = [[i, j] for a, b in _PAIRS for i in _named(names, a) for j in _named(names, b)]
    weights = _named(names, _WEIGHT)
    left = [i for i in left if i not in weights]
    if not pairs and len(left) == 2 and not _named([names[left[0]]], _PAIRS[0][1]):
        pairs = [left]
    if len(pairs) != 1 or len(weights) > 1:
        listed = ", ".join(map(quote, names[:9]))
        raise FormatError(f"the columns {listed} could be read in several ways. {ASK}")
    for i in () if weights else (i for i in left if i not in pairs[0]):
        if not (_named([names[i]], _NO_WEIGHT) or _named([cells[i]], _WORDS)):
            raise FormatError(f"{quote(names[i])} may or may not be a weight. {ASK}")
    return pairs[0] + weights


def _by_position(places: list[int], cells: Sequence[str]) -> list[int]:
    ends_in_time = places and re.fullmatch(r"[0-9]{9,10}(\.[0-9]*)?", cells[places[-1]])
    if len(places) > 3 + bool(ends_in_time) or len(places) < 2:
        raise FormatError(f"there are {len(places)} columns, and no header names them. {ASK}")
    return places[:3]


def _named(names: Sequence[str], pattern: str) -> list[int]:
    return [i for i, name in enumerate(names) if re.fullmatch(pattern, name, re.IGNORECASE)]
