"""A gross slowdown must be red, wherever it hides and however the benchmark is written.

SPBENCH_PLANTING_SEED chooses other sizes, factors and sets of innocent changes.
"""

import os
import random

import pytest
from other_project import OtherProject, verdicts

pytestmark = pytest.mark.slow

SEED = int(os.environ.get("SPBENCH_PLANTING_SEED", "0"))
PACKAGE = "src/waves/__init__.py"
SOURCE = """
import pathlib, subprocess, sys
import jax, jax.numpy as jnp
{top}
{decorator}
def ripple(x{parameter}):
    return {body}
"""
SUITE = {
    "bench/mine.py": """
import jax, numpy as np, waves
from spbench.harness import Case, Implementation

def cases(profile):
    inputs = lambda: (np.linspace(0, 1, {size}, dtype=np.float32),)
    call = lambda x: waves.ripple(x{argument})
    yield Case("function", inputs, impls={{"jax": call}})
    eager = Implementation(lambda x: (jax.device_put(x),), call, jit=False)
    yield Case("eager", inputs, impls={{"jax": eager}})
""",
    "bench/test_waves.py": """
import jax.numpy as jnp, waves

def test_ripple(benchmark):
    benchmark(waves.ripple, jnp.linspace(0, 1, {size}){argument})
""",
    "bench/for_asv.py": """
import jax.numpy as jnp, waves
X = jnp.linspace(0, 1, {size})

def time_ripple():
    waves.ripple(X{argument})
""",
    "bench/for_google.py": """
import google_benchmark, jax.numpy as jnp, waves

@google_benchmark.register
def ripple(state):
    x = jnp.linspace(0, 1, {size})
    while state:
        waves.ripple(x{argument})
""",
}
FORMS = (
    *("function", "eager", "test_waves.py::test_ripple"),
    *("for_asv.py::time_ripple", "for_google.py::ripple"),
)


def package(steps, top="", parameter=""):
    jit = "@jax.jit(static_argnums=1)" if parameter else "@jax.jit"
    body = f"jnp.sin(x + jnp.arange({steps})[:, None]).max(0).clip(max=-1)"
    return {PACKAGE: SOURCE.format(top=top, decorator=jit, parameter=parameter, body=body)}


def in_code(project, n):
    return package(n)


def in_a_constant(project, n):
    return package("sizes.STEPS", "from . import sizes") | {"src/waves/sizes.py": f"STEPS = {n}"}


def in_a_file_that_is_in_no_wheel(project, n):
    return package("int(open('size.txt').read())") | {"size.txt": str(n)}


def in_a_file_beside_the_sources(project, n):
    steps = "int((pathlib.Path(__file__).parents[2] / 'etc/size').read_text())"
    return package(steps) | {"etc/size": str(n)}


def in_the_manual(project, n):
    read = "STEPS = len(open(open('which').read()).read())"
    return package("STEPS", read) | {"which": "docs/steps.md", "docs/steps.md": "x" * n}


def in_a_child_process(project, n):
    ask = "STEPS = int(subprocess.check_output([sys.executable, '-m', 'waves_size']))"
    return package("STEPS", ask) | {"src/waves_size.py": f"print({n})"}


def in_a_dependency(project, n):
    sizes = OtherProject(project.root.parent / f"sizes-{n}", "sizes_for_waves")
    sizes.write(sizes.settings(f'version = "{n}"') | {"src/sizes_for_waves.py": f"STEPS = {n}"})
    sizes.publish(project.root.parent)
    needs = f'version = "1"\ndependencies = ["sizes_for_waves=={n}"]'
    return package("STEPS", "from sizes_for_waves import STEPS") | project.settings(needs)


def in_the_lock_file(project, n):
    files = in_a_dependency(project, n)
    lock = f'[[package]]\nname = "sizes_for_waves"\nversion = "{n}"'
    needs = 'version = "1"\ndependencies = ["sizes_for_waves"]'
    return files | project.settings(needs) | {"poetry.lock": lock}


def in_an_import(project, n):
    few, many = project.sizes
    modules = {f"src/waves/n{size}.py": f"STEPS = {size}" for size in (few, many)}
    return package("STEPS", f"from .n{n} import STEPS") | modules


def in_a_signature(project, n):
    if n == project.sizes[0]:
        return package(n)
    suite = {
        name: text.format(size=project.size, argument=f", {n}") for name, text in SUITE.items()
    }
    return package("steps", parameter=", steps") | suite


def in_a_decorator(project, n):
    body = "x" + " * 1.5 / 1.5" * 40
    decorator = "@jax.jit" * (n == project.sizes[0])
    return {PACKAGE: SOURCE.format(top="", decorator=decorator, parameter="", body=body)}


PLACES = [place for name, place in list(globals().items()) if name.startswith("in_")]


@pytest.mark.parametrize("place", PLACES, ids=lambda place: place.__name__)
def test_a_gross_slowdown_is_red_in_every_form(project, place, monkeypatch, quick_alarms):
    monkeypatch.setenv("UV_FIND_LINKS", str(project.root.parent))
    rng = random.Random(f"{SEED} {place.__name__}")
    few = rng.randint(8, 15)
    project.size, project.sizes = rng.randint(1000, 3000), (few, few * rng.randint(15, 40))
    suite = {name: text.format(size=project.size, argument="") for name, text in SUITE.items()}
    project.commit(suite | place(project, few))
    innocent = {"README.md": "Words."} if rng.random() < 0.5 else {}
    project.commit(place(project, project.sizes[1]) | innocent)

    code, found = project.compare()
    assert (code, verdicts(found)) == (1, dict.fromkeys(FORMS, "slower"))
