"""The whole history as one DataFrame."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from .schema import SCHEMA
from .store import DamagedFileError, history_files, read_file, warn_damaged

if TYPE_CHECKING:
    import pandas as pd

_TEXT = [field.name for field in SCHEMA if field.type == pa.string()]
# The text that people compute with loads as strings. The rest describes a row and loads as
# categories, which halves the memory of a long history.
_STRINGS = ("run", "commit", "family", "case", "impl", "metric", "status", "reason")
_CODED = pa.dictionary(pa.int32(), pa.string())
_READ = pa.schema((field.name, _CODED if field.name in _TEXT else field.type) for field in SCHEMA)


def load_history(results: str | os.PathLike[str] = "results") -> "pd.DataFrame":
    """Every measurement under `results`: a row per metric, oldest run first.

    The columns are the fields of `Record`. With no history the rows are those under
    `results/reference`, if any. A damaged file is named in a warning and left out; a file with a
    newer schema is a ValueError.
    """
    import pandas as pd  # Measuring processes import this package only to append.

    paths = history_files(results) or history_files(Path(results) / "reference")
    parts = _read(paths)
    # Each column's parts are freed as soon as it is joined.
    columns = {name: _join(name, parts.pop(name)) for name in _READ.names}
    return pd.DataFrame(columns, copy=False)


def _read(paths: list[Path]) -> dict[str, pa.ChunkedArray]:
    tables = []
    with ThreadPoolExecutor(min(8, pa.cpu_count())) as pool:
        for path, table in zip(paths, pool.map(_load_file, paths), strict=True):
            if isinstance(table, DamagedFileError):
                warn_damaged(path, table)
            elif table.num_rows:
                tables.append(table)
    tables.sort(key=lambda table: table["started"][0].value)
    whole = pa.concat_tables(tables or [_READ.empty_table()])
    return dict(zip(whole.column_names, whole.columns, strict=True))


def _join(name: str, parts: pa.ChunkedArray) -> Any:
    import pandas as pd

    if pa.types.is_list(parts.type):
        # Samples stay in Arrow's memory, in place of a NumPy array for each row.
        return pd.arrays.ArrowExtensionArray(parts)
    column = parts.combine_chunks()
    # pandas takes over large strings without a copy.
    return (column.cast(pa.large_string()) if name in _STRINGS else column).to_pandas()


def _load_file(path: Path) -> pa.Table | DamagedFileError:
    try:
        table = read_file(path, _TEXT)
        return table if table.schema.equals(_READ) else table.select(_READ.names).cast(_READ)
    except DamagedFileError as error:
        return error
    except (KeyError, pa.ArrowException) as error:
        return DamagedFileError(f"its columns are not the history's ({error})")
