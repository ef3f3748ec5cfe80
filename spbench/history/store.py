"""The history's files.

A run has one Parquet file. An append writes that file anew beside the old one and renames it
into place, under a lock. So a row is never in two files, readers need no lock, no small parts
pile up, and two machines' histories merge by copying files.
"""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock

from .record import Record
from .schema import SCHEMA, VERSION, VERSION_KEY, to_table

# A longer run goes on in a further file, which bounds the cost of an append.
_FULL_ROWS = 20_000
MAX_FILE_ROWS = 10_000_000


class DamagedHistoryWarning(UserWarning):
    """A history file could not be read and was left out."""


class DamagedFileError(Exception):
    """Why a file is not a whole history file."""


class NewerSchemaError(ValueError):
    """A later spbench wrote this file."""


def append(records: Iterable[Record], results: str | os.PathLike[str] = "results") -> None:
    """Add records to the history under `results`. They are on disk when this returns.

    Any number of processes may append at once. After an OSError, such as a full disk, each
    run's file holds either all of its new records or none.
    """
    runs = defaultdict(list)
    for record in records:
        runs[record.run].append(record)
    folder = _folder(results)
    for run, rows in runs.items():
        table = to_table(rows)
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):
            path, earlier = _open_file_of(run, folder)
            _replace(path, pa.concat_tables([*earlier, table]))


def history_files(results: str | os.PathLike[str]) -> list[Path]:
    folder = _folder(results)
    if not folder.exists():
        return []
    # Hidden files are not ours: macOS leaves a "._" twin beside each file that it copies.
    return sorted(p for p in folder.iterdir() if p.suffix == ".parquet" and p.name[0] != ".")


def read_file(path: Path, dictionaries: Sequence[str] = ()) -> pa.Table:
    """A file's rows, with the columns named in `dictionaries` left dictionary-encoded."""
    try:
        # One read, so that a rename by a writer cannot come between the footer and the pages.
        source = pa.BufferReader(path.read_bytes())
        metadata = pq.read_metadata(source)
        _check(path, metadata)
        file = pq.ParquetFile(
            source,
            metadata=metadata,
            read_dictionary=dictionaries,
            page_checksum_verification=True,
        )
        table = file.read(use_threads=False)
        # The checksums cover the pages, but not their headers or the footer.
        table.validate(full=True)
        if table.num_rows != metadata.num_rows:
            raise DamagedFileError(f"it has {table.num_rows} of its {metadata.num_rows} rows")
        return table
    except (OSError, KeyError, UnicodeError, pa.ArrowException) as error:
        raise DamagedFileError(" ".join(str(error).split())) from error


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


def _replace(path: Path, table: pa.Table) -> None:
    # One name for all writers, who hold the lock: the next one clears up after a kill.
    pending = path.with_name(".pending")
    try:
        with pending.open("wb") as file:
            pq.write_table(table, file, write_statistics=False, write_page_checksum=True)
            file.flush()
            os.fsync(file.fileno())
        pending.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        pending.unlink(missing_ok=True)
