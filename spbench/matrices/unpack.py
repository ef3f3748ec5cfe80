"""From a file, perhaps gzipped or in a tar archive, to its text. Nothing is written to disk."""

import gzip
import io
import json
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any, TextIO, cast

from .faults import MAX_EXPANSION, FormatError, quote

_ALLOWANCE = 2**25
_TAR_MARKS = (b"ustar\x0000", b"ustar  \x00")
_OTHER_FORMATS = {
    b"BZh": "packed with bzip2. Unpack it first",
    b"\xfd7zXZ": "packed with xz. Unpack it first",
    b"\x28\xb5\x2f\xfd": "packed with zstd. Unpack it first",
    b"MATLAB": "a MATLAB file. Download or save it as Matrix Market",
    b"\x93NUMPY": "a dense NumPy array. Save it with scipy.sparse.save_npz",
}


@contextmanager
def open_text(path: Path) -> Iterator[tuple[str, TextIO]]:
    """The matrix's name within the archive, or "" outside one, and its text."""
    try:
        with _open_bytes(path) as stream:
            if stream.peek(512)[257:265] not in _TAR_MARKS:
                with _decode(stream) as text:
                    yield "", text
                return
            with tarfile.open(fileobj=stream, mode="r|") as archive:
                name = _main_member([member.name for member in archive if member.isfile()])
            while stream.read(2**20):  # The checksum of a gzip stream is at its very end.
                pass
        with _open_bytes(path) as stream, tarfile.open(fileobj=stream, mode="r|") as archive:
            member = next(member for member in archive if member.name == name and member.isfile())
            contents = _Stream(cast(io.BufferedReader, archive.extractfile(member)))
            with _decode(io.BufferedReader(contents)) as text:
                yield name, text
    except RecursionError as error:  # tarfile follows a chain of extended headers by recursion.
        raise FormatError("the archive is damaged: one member has endless headers") from error
    except (EOFError, gzip.BadGzipFile, zlib.error, tarfile.TarError) as error:
        raise FormatError(f"the archive is damaged or cut short ({error})") from error


class _Stream(io.RawIOBase):
    """Reads forward through `source`, and stops it from outgrowing the file it is `packed` in."""

    def __init__(self, source: io.BufferedIOBase, packed: IO[bytes] | None = None) -> None:
        self._source, self._packed, self._size = source, packed, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._source.readinto(buffer)
        self._size += count
        if self._packed and self._size > _ALLOWANCE + MAX_EXPANSION * self._packed.tell():
            raise FormatError(
                f"it expands to over {MAX_EXPANSION} times its size. If that is right, unpack it"
            )
        return count


@contextmanager
def _open_bytes(path: Path) -> Iterator[io.BufferedReader]:
    with path.open("rb") as file:
        gzipped = file.peek(2).startswith(b"\x1f\x8b")
        yield io.BufferedReader(_Stream(gzip.GzipFile(fileobj=file), file)) if gzipped else file


def _decode(stream: io.BufferedReader) -> TextIO:
    start = stream.peek(8)
    for mark, advice in _OTHER_FORMATS.items():
        if start.startswith(mark):
            raise FormatError(f"it is {advice}")
    # Comments come in any encoding. A bad byte among the entries is refused with its line.
    # JSON's rule is the standard library's way to read UTF-8, UTF-16 and UTF-32 alike.
    return io.TextIOWrapper(stream, json.detect_encoding(start), errors="replace")


def _main_member(names: list[str]) -> str:
    """SuiteSparse keeps NAME/NAME.mtx beside right-hand sides such as NAME/NAME_b.mtx."""
    visible = [name for name in names if not PurePosixPath(name).name.startswith(".")]
    matrices = [name for name in visible if name.lower().endswith((".mtx", ".mm", ".smtx"))]
    main = [name for name in matrices if (path := PurePosixPath(name)).stem == path.parent.name]
    if len(candidates := main or matrices) == 1:
        return candidates[0]
    if not candidates:
        raise FormatError("the archive holds no .mtx file. Download the Matrix Market form")
    listed = ", ".join(map(quote, candidates[:4]))
    raise FormatError(f"the archive holds {len(candidates)} matrices, such as {listed}. Unpack one")
