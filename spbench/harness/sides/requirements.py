"""What a side's environment has to hold, as options for `uv pip install`."""

import re
import tomllib
from collections.abc import Collection, Iterator
from importlib import metadata
from pathlib import Path

from packaging.utils import canonicalize_name

from spbench_runner.loaders.sources import benchmark_files, imported_by

from ...history.groups import grouped
from ..project import HOME, Project
from ..settings import read_pyproject, table
from .cache import uv
from .checkout import Checkout

ASV_RUNNER = "asv-runner>=0.3.2,<0.4"
FOR_FORMS = {
    "pytest": ("pytest>=8", "pytest-benchmark>=4", "greenlet"),
    "asv": (ASV_RUNNER,),
    "google": ("greenlet",),
}
_BENCHMARK_GROUPS = ("bench", "benchmark", "benchmarks")
_TEST_GROUPS = ("test", "tests", "testing")
_PLAIN_LOCKS = {"pylock.toml": "packages", "poetry.lock": "package", "pdm.lock": "package"}
_PIN_OF_JAX = re.compile(r"(?m)^jax(lib|-cuda[\w-]+)?==.*")


def wanted_groups(project: Project, forms: Collection[str]) -> tuple[str, ...]:
    """Extras and dependency groups. `dev` is often large, so it only stands in for the others."""
    folder = project.root / project.folder
    names = _BENCHMARK_GROUPS + _TEST_GROUPS * ("pytest" in forms)
    declared = {*groups_in(folder), *_extras_in(folder)}
    return ("dev",) if declared.isdisjoint(names) and {*forms} - {"cases"} else names


def groups_in(folder: Path) -> dict[str, object]:
    return table(read_pyproject(folder), "dependency-groups")


def imported_packages(project: Project, installed: Collection[str]) -> list[str]:
    """For benchmarks with no package, which have nothing else to say what they need."""
    modules = {name for file in benchmark_files(project.suite) for name in imported_by(file)}
    owners = metadata.packages_distributions()
    names = {canonicalize_name(name) for module in modules for name in owners.get(module, ())}
    return sorted(names.intersection(installed) - {HOME.name, "google-benchmark"})


def locked_versions(
    checkout: Checkout, groups: Collection[str], pins: Path, other_jax: bool
) -> list[str]:
    """With a lock file, nothing else stays. `pins` is a file to write."""
    above = (x for x in checkout.folder.parents if x.is_relative_to(checkout.root))
    if top := next((x for x in (checkout.folder, *above) if (x / "uv.lock").exists()), None):
        wanted = [f"--extra={name}" for name in groups if name in _extras_in(checkout.folder)]
        wanted += [f"--group={name}" for name in groups if name in groups_in(checkout.folder)]
        wanted += ["--no-dev"] * ("dev" not in groups)
        wanted += ["--no-emit-project" if checkout.wheel else "--all-packages"]
        options = ("--frozen", "--no-hashes", "--no-editable", "--emit-index-url")
        lines = uv("export", *options, *wanted, cwd=checkout.folder)
        # Its paths start from the workspace's root.
        lines, option = (
            re.sub(r"(?m)^\.", f"{top.as_uri()}/.", lines),
            ["--requirements", str(pins)],
        )
    elif file := next((x for x in _PLAIN_LOCKS if (checkout.folder / x).exists()), None):
        document = tomllib.loads((checkout.folder / file).read_text("utf-8-sig"))
        locked = (x for x in document.get(_PLAIN_LOCKS[file], []) if "version" in x)
        # Several versions of one package are for different Pythons or platforms.
        alone = (x[0] for x in grouped(locked, lambda x: x["name"]).values() if len(x) == 1)
        lines = "".join(f"{x['name']}=={x['version']}\n" for x in alone)
        option = ["--constraints", pins.as_uri()]
    else:
        return []
    pins.write_text(_PIN_OF_JAX.sub("", lines) if other_jax else lines)
    return ["--exact", *option]


def has_sources(checkout: Checkout) -> bool:
    """Its wheel does not say where those come from, and may ask for versions that they lack."""
    return bool(checkout.wheel and table(read_pyproject(checkout.folder), "tool", "uv", "sources"))


def declared_needs(project: Project, checkout: Checkout, groups: Collection[str]) -> Iterator[str]:
    if has_sources(checkout):
        yield from ("--requirements", "pyproject.toml")
        yield from (f"--extra={name}" for name in groups if name in _extras_in(checkout.folder))
    # As the benchmarks come from the working tree, so does what they need.
    folder = project.root / project.folder
    yield from (f"--group={folder}/pyproject.toml:{x}" for x in groups if x in groups_in(folder))


def _extras_in(folder: Path) -> dict[str, object]:
    return table(read_pyproject(folder), "project", "optional-dependencies")
