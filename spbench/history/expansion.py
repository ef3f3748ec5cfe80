"""How much memory a Parquet file will take, found before it is decoded.

A few bytes can stand for any number of values, or for one long text on every row. The sizes are
in Thrift's compact encoding, and are read here: pyarrow does not show the pages' headers, and
it aborts the process when asked about a damaged column in the footer.
"""

import re
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

_MAX_ITEMS = 2_000_000  # In a file's footer and page headers. One of ours has about 2,000.
_MAX_COLUMNS = 1000  # Arrow follows their nesting by recursion.

# Thrift's types, and the fields of parquet.thrift as (number, type).
_I16, _I32, _I64, _BYTES, _LIST, _STRUCT = 4, 5, 6, 8, 9, 12
_SCHEMA, _ROW_GROUPS, _COLUMNS, _ABOUT = (2, _LIST), (4, _LIST), (1, _LIST), (3, _STRUCT)
_VALUES, _SIZE, _DATA_AT, _DICTIONARY_AT = (5, _I64), (6, _I64), (9, _I64), (11, _I64)
_PAGE_TYPE, _PAGE_SIZE, _PAGE_STORED, _COUNT = (1, _I32), (2, _I32), (3, _I32), (1, _I32)
_DICTIONARY_PAGE = 2
_SHORT_FOOTER = 2**14
_LARGE_NUMBER = re.compile(b"[%s][\x80-\xff]{3}" % re.escape(bytes(range(_I64, 256, 16))))
_PAGE_DETAILS = {0: (5, _STRUCT), _DICTIONARY_PAGE: (7, _STRUCT), 3: (8, _STRUCT)}


def has_small_counts(data: bytes, column_limit: int) -> bool:
    """Whether a glance at the footer shows that no column chunk's values pass the limit.

    Sizes and counts are 64-bit fields, and one of 2^20 or more would take a fourth byte.
    """
    if column_limit < 9 * 2**20:
        return False
    length = int.from_bytes(data[-8:-4], "little")
    return length <= _SHORT_FOOTER and not _LARGE_NUMBER.search(data[-8 - length : -8])


def chunk_sizes(data: bytes, check_pages: bool) -> list[list[tuple[int, int]]]:
    """Bytes after decompression and number of values, by row group and column.

    `check_pages` counts the pages themselves. Arrow goes by those, whatever the footer says.
    """
    start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    if start < 4 or not data.endswith(b"PAR1"):
        raise ValueError("it is cut short, or is not Parquet")
    try:
        reader = _Thrift(data, start)
        footer = reader.struct()
        if len(footer[_SCHEMA]) > _MAX_COLUMNS:
            raise ValueError(f"it has over {_MAX_COLUMNS} columns")
        groups = [[chunk[_ABOUT] for chunk in group[_COLUMNS]] for group in footer[_ROW_GROUPS]]
        return [
            [_pages(reader, c) if check_pages else (c[_SIZE], c[_VALUES]) for c in group]
            for group in groups
        ]
    except (LookupError, TypeError, RecursionError):
        raise ValueError("its footer or a page's header is broken") from None


def decoded_bytes(groups: list[list[tuple[int, int]]], schema: pq.ParquetSchema) -> tuple[int, int]:
    """The size if each text is kept once, and a bound on it if each row has its own copy."""
    packed = copies = 0
    for group in groups:
        for (size, values), column in zip(group, schema, strict=False):
            text = column.physical_type == "BYTE_ARRAY"
            packed += size + values * max(column.length, 4 if text else 8)
            copies += size * values * text
    return packed, packed + copies


def text_bytes(table: pa.Table) -> int:
    """What the dictionary-encoded columns take once each row has its own copy."""
    import pyarrow.compute as pc

    return sum(
        pc.sum(pc.binary_length(chunk.dictionary).take(chunk.indices)).as_py() or 0
        for column in table.columns
        if pa.types.is_dictionary(column.type)
        for chunk in column.chunks
    )


def _pages(reader: "_Thrift", chunk: dict[Any, Any]) -> tuple[int, int]:
    reader.at = min(chunk[_DATA_AT], chunk.get(_DICTIONARY_AT) or chunk[_DATA_AT])
    size = values = 0
    while values < chunk[_VALUES]:
        header = reader.struct()
        count = header[_PAGE_DETAILS[header[_PAGE_TYPE]]][_COUNT]
        if header[_PAGE_TYPE] == _DICTIONARY_PAGE:
            size += 16 * count
        else:
            values += count
        size += header[_PAGE_SIZE]
        reader.at += header[_PAGE_STORED]
    return size, values


class _Thrift:
    """Keeps integers, lists and structures, and passes over the rest."""

    def __init__(self, data: bytes, at: int) -> None:
        self.data, self.at, self.items = data, at, 0

    def struct(self) -> dict[tuple[int, int], Any]:
        found = {}
        field = 0
        while tag := self.data[self.at]:
            self.at += 1
            field = field + (tag >> 4) if tag >> 4 else self._value(_I16)
            if field >= 2**15 or (key := (field, tag & 15)) in found:
                raise KeyError(field)
            found[key] = self._value(tag & 15)
        self.at += 1
        return found

    def _value(self, kind: int) -> Any:
        self.items += 1
        if self.items > _MAX_ITEMS:
            raise ValueError("it has too many pages or columns")
        if _I16 <= kind <= _I64:
            zigzag = self._unsigned()
            # A negative number comes out huge, so that it cannot offset another size.
            return 2**63 if zigzag & 1 else zigzag >> 1
        if kind == _STRUCT:
            return self.struct()
        if kind == _LIST:
            tag = self.data[self.at]
            self.at += 1
            length = tag >> 4 if tag < 0xF0 else self._unsigned()
            # A flag is in its tag as a field, but takes a byte in a list.
            return [self._value(max(tag & 15, 3)) for _ in range(length)]
        length = self._unsigned() if kind == _BYTES else {1: 0, 2: 0, 3: 1, 7: 8}[kind]
        self.at += length
        return None

    def _unsigned(self) -> int:
        number = shift = 0
        while (byte := self.data[self.at]) > 127 and shift < 63:
            number |= (byte & 127) << shift
            shift += 7
            self.at += 1
        self.at += 1
        return number | byte << shift
