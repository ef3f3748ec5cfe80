"""The table of back ends, and the choice among them when a primitive is lowered."""

import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .. import native
from ..operands.layouts import Backend, Kind, untiled
from . import cpu, cuda, dense, pallas, self_check, xla, xla_sparse
from .self_check import Kernel

Params = Mapping[str, Any]  # A primitive's, as JAX passes them.
_REAL_ONLY = ("extreme", "segment_extremes", "softmax", "pool_repeats")


@dataclasses.dataclass(frozen=True, eq=False)
class KernelSet:
    """One back end on one platform."""

    backend: str
    platform: str | None  # None for any.
    # By the primitive's name without "spbench_". Each takes its operands and other parameters.
    kernels: Mapping[str, Kernel]
    # The types that the self-check covers. On an accelerator, `auto` uses no others.
    dtypes: tuple[np.dtype, ...]
    # From a kernel's name, type and parameters, what the kernel cannot take, or None.
    refuses: Callable[[str, np.dtype, Params], str | None] = lambda *_: None
    # Readies the kernels, or raises ImportError or OSError. Called only if there is a device.
    load: Callable[[], None] = lambda: None
    examples: self_check.Examples = self_check.examples
    interpreted: bool = False  # Then it is only for testing, and `auto` never takes it.


@dataclasses.dataclass(frozen=True)
class Status:
    """What a `KernelSet` can do on this machine."""

    backend: str
    platform: str
    reason: str | None  # Why it is not available.
    checks: Mapping[str, str | None]  # For each kernel, why its self-check failed, or None.
    interpreted: bool

    @property
    def available(self) -> bool:
        return self.reason is None


def _named(*kernels: Kernel) -> dict[str, Kernel]:
    return {kernel.__name__: kernel for kernel in kernels}


def _native_refuses(
    dtypes: Collection[np.dtype], kernel: str, dtype: np.dtype, params: Params
) -> str | None:
    if kernel == "positions":  # It takes no values.
        return None
    if dtype not in dtypes or (kernel in _REAL_ONLY and dtype.kind == "c"):
        return str(dtype)
    return "the block layout" if _layout_kind(params) == Kind.BLOCKS else None


def _pallas_refuses(kernel: str, dtype: np.dtype, params: Params) -> str | None:
    if _layout_kind(params) not in (None, Kind.BLOCKS):
        return 'a matrix that did not come from prepare(a, backend="pallas")'
    return None if dtype in pallas.DTYPES else str(dtype)


def _layout_kind(params: Params) -> Kind | None:
    return params["layout"].kind if "layout" in params else None


def _with_options(kernels: Mapping[str, Kernel], **options: int) -> dict[str, Kernel]:
    return {name: functools.partial(kernel, **options) for name, kernel in kernels.items()}


XLA = KernelSet(
    "xla",
    None,
    _named(xla.matmul, xla.sampled_matmul, xla.sum, xla.canonical, xla.extreme)
    | _named(xla.softmax, xla.pool_repeats, xla.reorder, xla.positions, xla.segment_extremes)
    | _named(xla_sparse.sparse_matmul, xla_sparse.masked_matmul),
    (np.dtype(np.float32),),
)
CPU = KernelSet(
    "native",
    "cpu",
    _named(*cpu.KERNELS),
    tuple(native.DTYPES),
    refuses=functools.partial(_native_refuses, native.DTYPES),
    load=cpu.register,
)
CUDA = KernelSet(
    "native",
    "cuda",
    {"matmul": cuda.matmul, "sampled_matmul": cuda.sampled_matmul, "sum": cuda.sum},
    cuda.DTYPES,
    refuses=functools.partial(_native_refuses, cuda.DTYPES),
    load=cuda.register,
    examples=self_check.gpu_examples,
)
_PALLAS_KERNELS = _named(pallas.matmul, pallas.sampled_matmul, pallas.sum)
TPU = KernelSet(
    "pallas",
    "tpu",
    _with_options(_PALLAS_KERNELS, interpret=False),
    pallas.DTYPES,
    refuses=_pallas_refuses,
    examples=self_check.block_examples,
)
INTERPRETED = dataclasses.replace(
    TPU, platform=None, kernels=_with_options(_PALLAS_KERNELS, interpret=True), interpreted=True
)
_XLA_ON_ACCELERATORS = _with_options(
    _named(xla.matmul, xla.sampled_matmul), room=xla.ACCELERATOR_CHUNK_ELEMENTS
)

# Only `auto` keeps a matrix in the dense layout.
_DENSE = KernelSet("xla", None, _named(dense.matmul, dense.sampled_matmul), ())
_DENSE_ON_CPU = KernelSet("native", "cpu", {**_DENSE.kernels, "matmul": dense.native_matmul}, ())

# `auto` takes the first that can run a kernel, so none after XLA.
KERNEL_SETS = [CPU, CUDA, TPU, XLA, INTERPRETED]

_OPERATIONS = {
    "canonical": "merging repeats",
    "extreme": "max and min",
    "segment_extremes": "max and min",
    "pool_repeats": "softmax",
    "sparse_matmul": "sparse times sparse",
    "masked_matmul": "sparse times sparse",
}
_assumed: list[str] = []
_warned: set[KernelSet] = set()


def choose(
    kernel: str, platform: str | None, backend: Backend, dtype: np.dtype, params: Params
) -> Kernel:
    """The function that a primitive is lowered to."""
    return _kernel(_kernel_set(kernel, platform, backend, dtype, params), kernel, platform)


def fused(
    kernel: str, platform: str | None, backend: Backend, dtype: np.dtype, params: Params
) -> Kernel | None:
    """A kernel for several products at once, if the back end that would make them has one."""
    return _kernel_set("matmul", platform, backend, dtype, params).kernels.get(kernel)


def _kernel_set(
    kernel: str, platform: str | None, backend: Backend, dtype: np.dtype, params: Params
) -> KernelSet:
    """Only "auto" may fall back."""
    if _layout_kind(params) == Kind.DENSE:
        return _DENSE_ON_CPU if platform == "cpu" and dtype in native.DTYPES else _DENSE
    candidates = [entry for entry in KERNEL_SETS if entry.platform in (None, platform)]
    if backend == "auto":
        able = (entry for entry in candidates if not _lack(entry, kernel, dtype, params))
        return next(entry for entry in able if _is_trusted(entry, kernel, dtype))

    entry = next((entry for entry in candidates if entry.backend == backend), None)
    if entry is None:
        problem = "has no kernels for this platform"
    elif lack := _lack(entry, kernel, dtype, params):
        problem = f"has no kernel for {lack}" + (f" on {platform}" if platform else "")
    # Without a device the program is being exported, which needs no library.
    elif entry.platform and _devices(entry.platform) and (reason := _load(entry)):
        problem = f"cannot run. {reason.removesuffix('.')}"
    else:
        return entry
    raise ValueError(
        f'The {backend} back end {problem}. Use backend="xla", or name none here or in prepare.'
    )


def with_params(kernel: Kernel, params: Params) -> Kernel:
    """The kernel as a function of its operands. Only CUDA's make use of tiles."""
    if _layout_kind(params) != Kind.TILED or kernel in CUDA.kernels.values():
        return functools.partial(kernel, **params)

    def without_tiles(*operands: jax.Array) -> Any:
        valued = sum(not jnp.issubdtype(x.dtype, np.int32) for x in operands)
        layout, index = untiled(params["layout"], operands[valued:])
        return kernel(*operands[:valued], *index, **{**params, "layout": layout})

    return without_tiles


def is_native(kernel: Kernel) -> bool:
    """Whether it is a custom call, into which the compiler cannot see."""
    return kernel in (*CPU.kernels.values(), *CUDA.kernels.values(), dense.native_matmul)


def target_platform() -> str:
    """The platform for which `prepare` lays a matrix out."""
    platform = _assumed[-1] if _assumed else jax.default_backend()
    return "cuda" if platform == "gpu" and _devices("cuda") else platform


def trusts_blocks(dtype: np.dtype) -> bool:
    """Whether `auto` would give blocks of this type to the Pallas kernels."""
    usable = target_platform() == "tpu" and dtype in TPU.dtypes
    return usable and all(_is_trusted(TPU, kernel, dtype) for kernel in TPU.kernels)


def statuses() -> list[Status]:
    """Each back end on this machine, with a self-check of all the kernels that can run."""
    found = []
    for entry in KERNEL_SETS:
        platform = entry.platform or jax.default_backend()
        if entry.interpreted and platform == "tpu":
            continue
        reason = _load(entry) if _devices(platform) else f"JAX has no {platform} device."
        checks = {} if reason else dict(_checks(entry))
        found.append(Status(entry.backend, platform, reason, checks, entry.interpreted))
    return found


def verdicts(platform: str) -> Iterator[tuple[str, str | None]]:
    """The self-check of only the kernels made for `platform`: each name and fault, once known."""
    entry = next((entry for entry in KERNEL_SETS if entry.platform == platform), None)
    if entry is None:
        yield "kernels", f"spbench has none for {platform}."
    elif reason := _load(entry) if _devices(platform) else f"JAX has no {platform} device.":
        yield "kernels", reason
    else:
        yield from _checks(entry)


def _checks(entry: KernelSet) -> Iterator[tuple[str, str | None]]:
    for kernel in entry.kernels:
        dtypes = (dtype for dtype in entry.dtypes if not entry.refuses(kernel, dtype, {}))
        yield kernel, next(filter(None, (_fault(entry, kernel, dtype) for dtype in dtypes)), None)


@contextlib.contextmanager
def assume_checked(platform: str) -> Iterator[None]:
    """Makes `auto` lower for `platform` as if every self-check had passed there, for tests.

    JAX caches lowerings, so lower a function that is not lowered outside the block as well.
    """
    _assumed.append(platform)
    try:
        yield
    finally:
        _assumed.remove(platform)


def _kernel(entry: KernelSet, name: str, platform: str | None) -> Kernel:
    tuned = _XLA_ON_ACCELERATORS if entry is XLA and platform != "cpu" else {}
    return tuned.get(name, entry.kernels[name])


def _lack(entry: KernelSet, kernel: str, dtype: np.dtype, params: Params) -> str | None:
    if kernel not in entry.kernels:
        return _OPERATIONS.get(kernel, kernel)
    return entry.refuses(kernel, dtype, params)


def _is_trusted(entry: KernelSet, kernel: str, dtype: np.dtype) -> bool:
    """Whether `auto` may use a kernel. Those for accelerators must first prove themselves."""
    if entry is CPU or entry.platform is None:
        return True
    if entry.platform in _assumed:
        return not (_devices(entry.platform) and _load(entry))
    if dtype not in entry.dtypes or not _devices(entry.platform):
        return False
    fault = _load(entry) or _fault(entry, kernel, dtype)
    if fault and entry not in _warned:
        warnings.warn(
            f"spbench is using its xla back end in place of {entry.backend} on {entry.platform}. "
            f"{fault} `spbench info` checks every kernel.",
            RuntimeWarning,
            stacklevel=1,
        )
        _warned.add(entry)  # Not if the warning is an error, which every use should then raise.
    return not fault


def _devices(platform: str | None) -> list[jax.Device]:
    """One device of each model."""
    try:
        devices = jax.local_devices(backend=platform)
    except RuntimeError:
        return []
    return list({device.device_kind: device for device in reversed(devices)}.values())


def _load(entry: KernelSet) -> str | None:
    """Why the kernels could not be loaded, or None."""
    try:
        entry.load()
    except (ImportError, OSError, jax.errors.JaxRuntimeError) as error:
        return str(error)
    return None


@functools.cache
def _fault(entry: KernelSet, kernel: str, dtype: np.dtype) -> str | None:
    for device in _devices(entry.platform):
        function = _kernel(entry, kernel, device.platform)
        if fault := self_check.run(function, entry.examples, kernel, dtype, device):
            return f"The self-check of {kernel} in {dtype} failed on {device.device_kind}: {fault}."
    return None
