"""The benchmarks that a project has already."""

import os
import re
from contextlib import suppress
from pathlib import Path

from spbench_runner.loaders.sources import (
    asv_folder_around,
    benchmark_files,
    find_sources,
    form_by_contents,
    has_benchmark_fixtures,
    scripts_in,
)

from ...errors import Refused
from ..project import git

_NAMED_FOR_BENCHMARKS = re.compile(r"bench|^perf", re.I)


def existing_suite(folder: Path) -> Path | None:
    """The innermost folder that holds them all. Scripts do not count, as they may do anything."""
    files = _python_files(folder)
    places = [path.parent for path in files if form_by_contents(path) in ("pytest", "google")]
    named = {path.parent for path in files if _NAMED_FOR_BENCHMARKS.search(path.parent.name)}
    places += filter(None, map(asv_folder_around, {path.parent for path in files}))
    if places:
        places += (x.parent for x in files if x.name == "conftest.py" and has_benchmark_fixtures(x))
    places += (path for path in named - {folder} if _has_other_forms(path))
    return Path(os.path.commonpath(places)) if places else None


def existing_scripts(folder: Path) -> list[Path]:
    """Those whose name, or whose folder's, says that they are benchmarks."""
    files = {*_python_files(folder)}
    named = (
        x for x in files if any(map(_NAMED_FOR_BENCHMARKS.search, x.relative_to(folder).parts))
    )
    return sorted(path for path in named if path.name != "conftest.py" and scripts_in(path))


def _has_other_forms(folder: Path) -> bool:
    forms = find_sources(folder)
    files = (file for file in benchmark_files(folder) if file.parent == folder)
    return any(forms[x.name] == "asv" or b"spbench" in x.read_bytes() for x in files)


def _python_files(folder: Path) -> list[Path]:
    names: list[str] = []
    with suppress(Refused):
        names = git(folder, "ls-files", "-z", "-co", "--exclude-standard", "*.py").split("\0")
    found = (folder / name for name in names if "site-packages/" not in name)
    return [path for path in found if path.is_file()]
