"""Writing a file so that a kill or a full disk leaves the old one whole."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: Path, pending: Path) -> Iterator[BinaryIO]:
    """Opens `pending`, and renames it to `path` once it is whole. An OSError names `path`."""
    try:
        with pending.open("wb") as file:
            yield file
        pending.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        with suppress(OSError):
            pending.unlink()


def write_text(path: Path, text: str) -> None:
    """For a file that a user named, which may be a link, a pipe or a device."""
    target = path.resolve()
    is_plain = not path.exists() or (path.is_file() and not path.is_symlink())
    if is_plain and os.access(target.parent, os.W_OK):
        with replacing(target, target.with_name(f".spbench-{os.getpid()}")) as file:
            file.write(text.encode())
        return
    try:
        path.write_bytes(text.encode())
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
