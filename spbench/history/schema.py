"""Records as Arrow tables: the stored format and its version."""

import io
import json
from array import array
from collections.abc import Sequence
from dataclasses import fields
from datetime import UTC, datetime
from itertools import accumulate, chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from .record import IMPORT, OURS, Record

# Raise this when a column changes its meaning or type. Readers pass over columns that they do
# not know, so adding one needs no new version.
VERSION = 1
VERSION_KEY = b"spbench.schema"

_TIME = pa.timestamp("us", tz="UTC")
_TYPES: dict[object, pa.DataType] = {
    str: pa.string(),
    bool: pa.bool_(),
    bool | None: pa.bool_(),
    int: pa.int64(),
    float | None: pa.float64(),
    datetime: _TIME,
    datetime | None: _TIME,
    tuple[float, ...]: pa.list_(pa.field("element", pa.float64())),
}
SCHEMA = pa.schema(
    [(field.name, _TYPES[field.type]) for field in fields(Record)],
    metadata={VERSION_KEY: str(VERSION)},
)
# The columns that the first files of this version lack, with what stands in for them.
ADDED: dict[str, object] = {
    "low": None,
    "high": None,
    "by_process": [],
    "busy": None,
    "software": "{}",
    "project": "",
    "suite": "",
    "listed": 0,
    "own": None,
}
_LISTS = [field.name for field in SCHEMA if pa.types.is_list(field.type)]


def with_added_columns(table: pa.Table) -> pa.Table:
    for name in (name for name in ADDED if name not in table.column_names):
        field = SCHEMA.field(name)
        column = pa.repeat(pa.scalar(ADDED[name], field.type), len(table))
        if name == "own":
            column = _own(*(table[part].cast(pa.string()) for part in ("impl", "project")))
        table = table.append_column(field, column)
    return table


def _own(impls: pa.ChunkedArray, projects: pa.ChunkedArray) -> pa.ChunkedArray:
    """As `record.is_own`."""
    return pc.or_(pc.not_equal(projects, ""), pc.is_in(impls, pa.array([*OURS, IMPORT])))


def to_table(records: Sequence[Record]) -> pa.Table:
    # By way of JSON, because pa.array() imports pandas, which costs more than the whole append.
    lines = [
        # A file name that is not UTF-8 leaves surrogates in a case's name or in a reason.
        json.dumps(row, default=_plain, ensure_ascii=False).encode(errors="replace")
        for row in (vars(record) | dict.fromkeys(_LISTS, ()) for record in records)
    ]
    text = b"\n".join(lines)
    table = pyarrow.json.read_json(
        io.BytesIO(text),
        pyarrow.json.ReadOptions(use_threads=False, block_size=max(map(len, lines)) + 2**22),
        pyarrow.json.ParseOptions(explicit_schema=SCHEMA),
    )
    columns = [_lists(records, name) if name in _LISTS else table[name] for name in SCHEMA.names]
    return pa.Table.from_arrays(columns, schema=SCHEMA)


def _lists(records: Sequence[Record], name: str) -> pa.Array:
    """Apart from the rest, because Arrow's JSON reader refuses a row of over about 1 MB."""
    lists = [getattr(record, name) for record in records]
    values = array("d", chain.from_iterable(lists))
    offsets = array("i", accumulate(map(len, lists), initial=0))
    flat = pa.Array.from_buffers(pa.float64(), len(values), [None, pa.py_buffer(values)])
    kind, buffers = SCHEMA.field(name).type, [None, pa.py_buffer(offsets)]
    return pa.Array.from_buffers(kind, len(records), buffers, children=[flat])


def _plain(value: datetime | np.generic) -> object:
    """A time or a NumPy scalar as JSON can hold it."""
    return value.astimezone(UTC).isoformat() if isinstance(value, datetime) else value.item()
