"""Every difference between the releases of JAX from 0.4.30 on, and doing without JAX."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module, util
from pathlib import Path
from typing import Any

jax: Any = util.find_spec("jax") and import_module("jax")

wait: Callable[[Any], Any] = jax.block_until_ready if jax else lambda result: result


def leaves(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> list[Any]:
    if jax:
        return jax.tree.leaves(tree, is_leaf)
    if isinstance(tree, dict):
        tree = [tree[key] for key in sorted(tree)]
    return [x for part in tree for x in leaves(part)] if isinstance(tree, tuple | list) else [tree]


def backend() -> Any:
    public = getattr(import_module("jax.extend.backend"), "get_backend", None)
    return public() if public else jax.devices()[0].client


def runs_on() -> str:
    """`cpu`, `gpu` or `tpu`."""
    return jax.default_backend() if jax else "cpu"


@contextmanager
def precision(matmul: str | None, x64: bool) -> Iterator[None]:
    with ExitStack() as settings:
        if jax and matmul:
            # JAX 0.4.30 knows the highest precision only by its other name.
            name = "float32" if matmul == "highest" else matmul
            settings.enter_context(jax.default_matmul_precision(name))
        if jax and x64:
            home = jax if hasattr(jax, "enable_x64") else import_module("jax.experimental")
            settings.enter_context(home.enable_x64(True))
        yield


@contextmanager
def configured(**options: object) -> Iterator[None]:
    """With those of JAX's options that this release has."""
    known = jax.config.values if jax else {}
    before = {name: known[name] for name in options if name in known}
    try:
        for name in before:
            jax.config.update(name, options[name])
        yield
    finally:
        for name, value in before.items():
            jax.config.update(name, value)


def profile_of(call: Callable[[], object], count: int) -> Any:
    """The `ProfileData` of so many calls, or None where it cannot be had."""
    if not (jax and getattr(jax.profiler, "ProfileData", None)):
        return None
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with tempfile.TemporaryDirectory() as folder:
        try:
            with jax.profiler.trace(folder, profiler_options=options):
                for _ in range(count):
                    call()
        except RuntimeError:  # The profiler is in use, or this user may not run it.
            return None
        files = list(Path(folder).rglob("*.xplane.pb"))
        return jax.profiler.ProfileData.from_file(str(files[0])) if len(files) == 1 else None


def only_calls_jitted(run: Callable[..., object], args: tuple[object, ...]) -> bool:
    """Whether all of a function's work is one call of a jitted function that is not JAX's own."""
    steps = jax.make_jaxpr(lambda *args: run(*args))(*args).eqns
    if len(steps) != 1 or steps[0].primitive.name not in ("jit", "pjit"):
        return False
    origin = getattr(steps[0].params["jaxpr"].jaxpr.debug_info, "func_src_info", None) or ""
    return f" at {Path(jax.__file__).parent}/" not in origin
