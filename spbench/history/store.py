"""The history's files.

The history is Parquet under `history/`, with a row for each `Record`. The schema version is 1,
and is in each file's metadata under `spbench.schema`. A newer one is refused. A file without the
columns `low`, `high`, `by_process`, `busy`, `software`, `project`, `suite` and `listed` opens
with them empty. Without `own`, it opens with the values that `Record` gives to rows that omit it.

A run has one file, and starts another after 20,000 rows. An append takes a lock, writes the file
anew and renames it into place. So a row is never in two files, readers need no lock, no small
parts pile up, and a killed run or a full disk loses no earlier row.

A file that is truncated, fails its checksums, claims over 10 million rows or would take over 1 GiB
of memory is damaged. A `DamagedHistoryWarning` names it, the rest load, and it is never
overwritten. `ingest` also skips a file of over 256 MiB, on disk or by its footer, or with over
1,000 runs. A footer that was forged to understate the size is not caught.
"""

import hashlib
import os
import re
import stat
import warnings
from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import BaseFileLock, FileLock

from ..errors import Refused
from .files import replacing
from .groups import grouped
from .record import Record
from .schema import ADDED, SCHEMA, VERSION, VERSION_KEY, to_table, with_added_columns

# A longer run goes on in a further file, which bounds the cost of an append.
_FULL_ROWS = 20_000
MAX_FILE_ROWS = 10_000_000
# In memory, and so also on disk. A file of 20,000 rows takes some 10 MiB.
MAX_FILE_BYTES = 2**30
MAX_FOREIGN_BYTES = 2**28


class DamagedHistoryWarning(UserWarning):
    """A history file could not be read and was left out."""


class DamagedFileError(Exception):
    """Why a file is not a whole history file."""


class NewerSchemaError(Refused):
    """A later spbench wrote this file."""


def append(records: Iterable[Record], results: str | os.PathLike[str] = "results") -> None:
    """Add records to the history under `results`. They are on disk when this returns.

    Any number of processes may append at once. After an OSError, such as a full disk, each
    run's file holds either all of its new records or none.
    """
    for run, rows in grouped(records, lambda record: record.run).items():
        table = to_table(rows)
        with lock(results):
            extend(run, table, results)


def lock(results: str | os.PathLike[str]) -> BaseFileLock:
    """What a writer holds. Creates the history's folder."""
    _folder(results).mkdir(parents=True, exist_ok=True)
    return FileLock(_folder(results) / ".lock")


def extend(run: str, table: pa.Table, results: str | os.PathLike[str]) -> Path:
    """Adds rows to a run, for a caller that holds the lock. Returns the file that took them."""
    path, earlier = _open_file_of(run, _folder(results))
    whole = pa.concat_tables([*earlier, table])
    # One name for all writers, who hold the lock: the next one clears up after a kill.
    with replacing(path, path.with_name(".pending")) as file:
        pq.write_table(whole, file, write_statistics=False, write_page_checksum=True)
        file.flush()
        os.fsync(file.fileno())
    return path


def history_files(results: str | os.PathLike[str]) -> list[Path]:
    folder = _folder(results)
    if not folder.exists():
        return []
    # Hidden files are not ours: macOS leaves a "._" twin beside each file that it copies.
    return sorted(p for p in folder.iterdir() if p.suffix == ".parquet" and p.name[0] != ".")


def read_as(path: Path, schema: pa.Schema = SCHEMA) -> pa.Table:
    """A file's rows, with exactly the columns and types of `schema`."""
    table = read_file(path, [field.name for field in schema if pa.types.is_dictionary(field.type)])
    try:
        return table if table.schema.equals(schema) else table.select(schema.names).cast(schema)
    except (KeyError, pa.ArrowException) as error:
        raise DamagedFileError(f"its columns are not the history's ({error})") from error


def read_file(path: Path, dictionaries: Sequence[str] = (), *, foreign: bool = False) -> pa.Table:
    """A file's rows, with the columns named in `dictionaries` left dictionary-encoded.

    A `foreign` file has a lower limit on its size, and only the history's own columns are read.
    """
    limit = MAX_FOREIGN_BYTES if foreign else MAX_FILE_BYTES
    try:
        # One read, so that a rename by a writer cannot come between the footer and the pages.
        source = pa.BufferReader(read_bytes(path, limit))
        metadata = pq.read_metadata(source)
        _check(path, metadata)
        if foreign:
            _check_columns(metadata)
        present = metadata.schema.to_arrow_schema().names
        dictionaries = [name for name in dictionaries if name in present]

        def opened(encoded: Sequence[str] = ()) -> pq.ParquetFile:
            return pq.ParquetFile(
                source, metadata=metadata, read_dictionary=encoded, page_checksum_verification=True
            )

        def read(encoded: Sequence[str]) -> pa.Table:
            table = opened(encoded).read(SCHEMA.names if foreign else None, use_threads=False)
            # The checksums cover the pages, but not their headers or the footer.
            table.validate(full=True)
            if table.num_rows != metadata.num_rows:
                raise DamagedFileError(f"it has {table.num_rows} of its {metadata.num_rows} rows")
            return with_added_columns(table)

        size, copies = _decoded_bytes(opened(), limit)
        if size <= limit < size + copies:
            texts = [c.path for c in metadata.schema if c.physical_type == "BYTE_ARRAY"]
            size += _text_bytes(table := read(texts))
            if size <= limit and set(texts) == set(dictionaries):
                return table
        if size > limit:
            raise DamagedFileError(f"it would expand to {size >> 20} MiB, over {limit >> 20}")
        return read(dictionaries)
    except NewerSchemaError:
        raise
    except (OSError, KeyError, ValueError, pa.ArrowException) as error:
        raise DamagedFileError(" ".join(str(error).split())) from error


def _decoded_bytes(file: pq.ParquetFile, limit: int) -> tuple[int, int]:
    """By the footer: the size with each text kept once, and a bound on a copy for every row."""
    groups = [file.metadata.row_group(n) for n in range(file.num_row_groups)]
    widths = [max(c.length, 4 if c.physical_type == "BYTE_ARRAY" else 8) for c in file.schema]
    size = sum(abs(group.total_byte_size) + abs(group.num_rows) * sum(widths) for group in groups)
    lists = [n for n, column in enumerate(file.schema) if column.max_repetition_level]
    if size <= limit and lists:
        # pyarrow aborts the process when asked about a damaged column. This scan raises instead.
        file.scan_contents([file.schema.column(n).path for n in lists])
        size += sum(group.column(n).num_values * widths[n] for group in groups for n in lists)
    return size, sum(group.total_byte_size * group.num_rows for group in groups)


def _text_bytes(table: pa.Table) -> int:
    """What the dictionary-encoded columns take once each row has its own copy."""
    import pyarrow.compute as pc

    return sum(
        pc.sum(pc.binary_length(chunk.dictionary).take(chunk.indices)).as_py() or 0
        for column in table.columns
        if pa.types.is_dictionary(column.type)
        for chunk in column.chunks
    )


def warn_damaged(path: Path, error: Exception) -> None:
    message = f"{path} is damaged and was left out: {error}"
    warnings.warn(message, DamagedHistoryWarning, stacklevel=4)


def read_bytes(path: Path, limit: int) -> bytes:
    """All of an ordinary file. A pipe or a device might never end."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("it is not an ordinary file")
    if status.st_size > limit:
        raise ValueError(f"it is over {limit >> 20} MiB")
    return path.read_bytes()


def _check_columns(metadata: pq.FileMetaData) -> None:
    found = metadata.schema.to_arrow_schema()
    for field in SCHEMA:
        if field.name in ADDED and field.name not in found.names:
            continue
        if found.names.count(field.name) != 1 or found.field(field.name).type != field.type:
            raise DamagedFileError(f"it needs one column '{field.name}' of type {field.type}")


def _check(path: Path, metadata: pq.FileMetaData) -> None:
    version = (metadata.metadata or {}).get(VERSION_KEY, b"")
    if not version.isdigit():
        raise DamagedFileError("it has no spbench schema version")
    if int(version) > VERSION:
        raise NewerSchemaError(
            f"{path} has history schema {int(version)}, and this spbench reads up to {VERSION}. "
            "Upgrade spbench, or move the file away."
        )
    if metadata.num_rows > MAX_FILE_ROWS:
        raise DamagedFileError(f"it claims {metadata.num_rows} rows, over {MAX_FILE_ROWS}")


def _folder(results: str | os.PathLike[str]) -> Path:
    return Path(results) / "history"


def _open_file_of(run: str, folder: Path) -> tuple[Path, list[pa.Table]]:
    """The run's first file that can take more rows, and the rows that it has."""
    # The digest keeps apart runs whose names differ only in what a file name cannot hold.
    digest = hashlib.sha256(run.encode(errors="replace")).hexdigest()[:12]
    stem = f"{re.sub(r'[^A-Za-z0-9_-]', '_', run)[:60]}.{digest}"
    parts = count()
    while (path := folder / f"{stem}.{next(parts):03}.parquet").exists():
        try:
            table = read_file(path)
        except (DamagedFileError, NewerSchemaError):
            continue  # Never overwritten, so that it can be recovered. Loading names it.
        if table.num_rows < _FULL_ROWS and table.schema.equals(SCHEMA):
            return path, [table]
    return path, []
