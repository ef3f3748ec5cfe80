"""asv's view of the suite. The cases are declared in `spbench/suite/families/`."""

from pathlib import Path
from runpy import run_path

# By path, because the name `spbench` belongs to the commit being measured.
_load = run_path(str(Path(__file__).resolve().parents[1] / "spbench/suite/alias.py"))["load"]
