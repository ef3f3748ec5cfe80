"""Finding matrix files and naming them."""

import os
import re
import unicodedata
from collections import Counter
from pathlib import Path

SUFFIXES = (".mtx", ".mtx.gz", ".mm", ".mm.gz", ".tar.gz", ".tgz", ".npz", ".smtx", ".smtx.gz")


def matrix_files(folder: str | os.PathLike[str]) -> dict[str, Path]:
    """The matrix files in a folder and its subfolders, by name. They are not opened.

    A name is the file's name without its suffix, reduced to letters, digits and `_.+-` so that
    it can be part of a case's name. Where names clash, more of the path is used.
    """
    root = Path(folder).expanduser()
    if not root.is_dir():
        if root.exists():
            raise NotADirectoryError(f"{root} is a file. Name the folder that holds the matrices.")
        raise FileNotFoundError(f"There is no folder {root.absolute()} to read matrices from.")
    files = sorted(
        path.relative_to(root)
        for path in root.rglob("*")
        if path.name.lower().endswith(SUFFIXES)
        and not any(part.startswith(".") for part in path.relative_to(root).parts)
        and not path.is_dir()
    )
    choices = [_names(path) for path in files]
    uses = Counter(name for names in choices for name in set(names))
    found: dict[str, Path] = {}
    for path, names in zip(files, choices, strict=True):
        name = next((name for name in names if uses[name] == 1), names[-1])
        while name in found:
            name += "_"
        found[name] = root / path
    return dict(sorted(found.items()))


def _names(path: Path) -> list[str]:
    """What a file could be called, shortest first."""
    suffix = next(suffix for suffix in SUFFIXES if path.name.lower().endswith(suffix))
    stem = path.name[: -len(suffix)]
    names = stem, "-".join([*path.parent.parts, stem]), "-".join(path.parts)
    return [re.sub(r"[^\w.+-]+", "_", unicodedata.normalize("NFC", name)) for name in names]
