"""Adding rows to a history unless it already has them."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from .. import store
from ..schema import SCHEMA
from .asv_results import origin

# An asv result is the same one after a rerun of its neighbours has renamed its run, or after
# benchmarks.json has changed its labels.
_ASV_IDENTITY = ["case", "case_version", "started", "status", "value"]


class Merger:
    """Knows which files hold each run. Use it only while holding the history's lock."""

    def __init__(self, results: Path) -> None:
        self._results = results
        self._files: defaultdict[str, set[Path]] = defaultdict(set)
        # By content, because a file may have been renamed, or may hold several runs.
        for path in store.history_files(results):
            try:
                runs = store.read_as(path)["run"].unique().drop_null().to_pylist()
            except store.DamagedFileError as error:
                # Its rows count as missing, so that a good copy brings them back.
                store.warn_damaged(path, error)
                continue
            for run in runs:
                self._files[origin(run)].add(path)

    def add(self, table: pa.Table) -> int:
        """Returns how many of the rows were new."""
        added = 0
        for run, rows in _by_run(table):
            source = origin(run)
            if source in self._files:
                known = pa.concat_tables(
                    part
                    for path in sorted(self._files[source])
                    for name, part in _by_run(store.read_as(path))
                    if origin(name) == source
                )
                rows = _missing(rows, known, SCHEMA.names if source == run else _ASV_IDENTITY)
            if rows.num_rows:
                self._files[source].add(store.extend(run, rows, self._results))
                added += rows.num_rows
        return added


def _by_run(table: pa.Table) -> Iterator[tuple[str, pa.Table]]:
    for run in table["run"].unique().drop_null():
        yield run.as_py(), table.filter(pc.equal(table["run"], run))


def _missing(rows: pa.Table, known: pa.Table, identity: list[str]) -> pa.Table:
    if rows.equals(known):
        return rows.slice(0, 0)
    # Counted, because a run may hold equal rows.
    unmatched = Counter(_digests(known.select(identity)))
    keep = []
    for digest in _digests(rows.select(identity)):
        unmatched[digest] -= 1
        keep.append(unmatched[digest] < 0)
    return rows.filter(pa.array(keep, pa.bool_()))


def _digests(table: pa.Table) -> Iterator[bytes]:
    # Times as integers, which are many times quicker to convert.
    plain = [f.with_type(pa.int64()) if pa.types.is_timestamp(f.type) else f for f in table.schema]
    for batch in table.cast(pa.schema(plain)).to_batches(4096):
        for row in zip(*batch.to_pydict().values(), strict=True):
            yield hashlib.sha256(repr(row).encode()).digest()
