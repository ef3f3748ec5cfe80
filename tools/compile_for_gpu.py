"""`make compile-for-gpu`: compiles our programs for an H100, without one, and checks them."""

import argparse
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.sparse
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from spbench.harness import Case, Skipped
from spbench.history.groups import grouped
from spbench.kernels import native
from spbench.kernels.backends import cuda, table, xla_sparse
from spbench_runner.loaders.sources import find_sources
from spbench_runner.profiles import PROFILES

ROOT = Path(__file__).resolve().parents[1]
# XLA's GpuTargetConfigProto, with NVIDIA's published figures for the SXM card.
H100 = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
gpu_device_info {
  cuda_compute_capability { major: 9 minor: 0 }
  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  device_memory_size: 85899345920  memory_bandwidth: 3350000000000  l2_cache_size: 52428800
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  registers_per_block_limit: 65536  registers_per_core_limit: 65536
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
}
"""
MOST_SECONDS = 30
MOST_DEVICES = 8
# CUDA has no kernel for these, so plain XLA is no fallback.
WITHOUT_KERNELS = (
    r"^jacobian/|^build/(kron|assemble)|complex|^matmul/sparse/|^reduce/(max|min|softmax)"
    r"|^model/(spin-chain/small|messages/)"
)
# These run on the host, through a callback.
ON_THE_HOST = r"^solve/|^model/(newton|random-field)/"
# Merging repeats and sparse times sparse are sorts in plain XLA, which needs its keys twice over.
BYTES_TO_SORT_ONE = 24
# On a known pattern sparse times sparse sorts nothing, but holds one chunk of terms at a time.
BYTES_OF_A_CHUNK = 24 * xla_sparse.LEAST_CHUNK
# XLA aligns every temporary buffer, which outweighs the data in a program of a few numbers.
LEAST_ALLOWED = 2**13
MOST_EMBEDDED = 256  # JAX writes a pattern of so few indices into the program.


class Compiled(NamedTuple):
    case: str
    impl: str
    seconds: float
    inputs: int
    output: int
    scratch: int
    constant: int  # The elements of the largest.
    calls: frozenset[str]
    entries: int  # From which a constant is as large as the matrix among its arguments, or 0.
    is_dense: bool  # Whether `prepare` chose the dense layout.
    sorted_items: int = 0  # In its largest sort.

    def faults(self, activations: int = 0) -> list[str]:
        """A whole program's `activations` count among its inputs."""
        allowed = 2 * (self.inputs + activations) + self.output
        chunk = BYTES_OF_A_CHUNK if self.case.startswith("matmul/sparse/") else 0
        allowed = max(allowed + max(BYTES_TO_SORT_ONE * self.sorted_items, chunk), LEAST_ALLOWED)
        is_xla = not (self.calls or self.is_dense or re.search(WITHOUT_KERNELS, self.case))
        found = {
            f"takes {self.seconds:.0f} s to compile": self.seconds > MOST_SECONDS,
            "falls back to plain XLA": is_xla,
            f"takes {self.scratch:,} bytes of scratch, over {allowed:,}": self.scratch > allowed,
            f"holds a constant of {self.constant:,} elements": 0 < self.entries <= self.constant,
        }
        return [f"{self.case} {self.impl} {fault}" for fault, holds in found.items() if holds]


def compiled(case: Case, name: str, inputs: Sequence[Any], gpus: Sequence[jax.Device]) -> Compiled:
    """XLA itself refuses a call that is not registered."""
    impl, mesh = case.implementation(name), Mesh(np.array(gpus[: case.devices]), ("rows",))
    with jax.enable_x64(case.x64), jax.default_matmul_precision("highest"), impl.context():
        loaded = impl.load(*inputs)
        loaded = impl.prepare(*loaded) if impl.prepare else loaded
        leaves, structure = jax.tree.flatten(loaded)
        start = time.perf_counter()
        run = jax.jit(lambda *flat: jax.tree.leaves(impl.run(*jax.tree.unflatten(structure, flat))))
        if case.name.startswith("shard/"):  # Exporting frees it from its mesh of CPU devices.
            allowed = list(map(jax.export.DisabledSafetyCheck.custom_call, cuda.HANDLERS))
            export = jax.export.export(run, platforms=["cuda"], disabled_checks=allowed)
            run = jax.jit(export(*leaves).call)
        program = run.lower(*(_there(leaf, mesh) for leaf in leaves)).compile()
        seconds = time.perf_counter() - start
    text, memory = program.as_text() or "", program.memory_analysis()
    assert memory is not None
    # The pattern is a constant by design in a Jacobian, and in a program that was exported.
    has_pattern = case.name.startswith(("jacobian/", "shard/"))
    matrices = [] if has_pattern else filter(scipy.sparse.issparse, inputs)
    return Compiled(
        case.name,
        name,
        seconds,
        memory.argument_size_in_bytes - _unread_bytes(text),
        memory.output_size_in_bytes,
        memory.temp_size_in_bytes,
        _largest(r"\S* constant\(", text),
        frozenset(re.findall(r'custom_call_target="(spbench_\w+)', text)),
        max((max(a.nnz, MOST_EMBEDDED + 1) for a in matrices), default=0),
        "layout=dense" in repr(loaded),
        _largest(r".*(?: sort\(|DeviceRadixSort)", text),
    )


def _largest(operation: str, hlo: str) -> int:
    """The most elements in the first result of such an operation."""
    shapes = re.findall(rf"= \(?\w+\[([\d,]+)\]{operation}", hlo)
    return max((math.prod(map(int, shape.split(","))) for shape in shapes), default=0)


def _unread_bytes(hlo: str) -> int:
    """Of index arrays that the program takes but never uses, as a stored transpose may be."""
    entry = hlo.partition("\nENTRY ")[2].partition("\n")[2]
    taken = re.findall(r"(%[\w.]+) = s32\[([\d,]+)\]\S* parameter\(", entry)
    unread = (
        shape for name, shape in taken if len(re.findall(rf"{re.escape(name)}\b(?!\.)", entry)) == 1
    )
    return sum(4 * math.prod(map(int, shape.split(","))) for shape in unread)


def _there(x: jax.Array, mesh: Mesh) -> jax.ShapeDtypeStruct:
    spec = getattr(x.sharding, "spec", PartitionSpec())
    return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=NamedSharding(mesh, spec))


def checked(case: Case, gpus: Sequence[jax.Device], faults: list[str]) -> Iterator[Compiled]:
    try:
        inputs = case.inputs()
    except Skipped as reason:
        return print(f"{case.name} is skipped: {reason}")
    for name in (name for name in case.impls if name not in case.rivals):
        try:
            found = compiled(case, name, inputs, gpus)
        except Exception as error:
            faults.append(f"{case.name} {name} does not compile: {error!r}"[:500])
            continue
        is_program = case.name.startswith(("model/", "shard/data-parallel", "jacobian/"))
        if found.faults() and is_program:  # Its activations are what another's spelling takes.
            rival = "sparsejac" if case.name.startswith("jacobian/") else "segment"
            faults += found.faults(compiled(case, rival, inputs, gpus).scratch)
        else:
            faults += found.faults()
        yield found


def registers() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        source = ROOT / "spbench/kernels/native/cuda/launch.cu"
        command = ["nvcc", "-c", str(source), "-std=c++17", "-arch=sm_90", "--resource-usage"]
        report = subprocess.run(command, cwd=folder, capture_output=True, check=True)
    text = subprocess.check_output("c++filt", input=report.stdout + report.stderr).decode()
    widths = "one column", "strided", "packed"
    yield "| Kernel | Registers | Spilled bytes |\n|---|---|---|"
    figures = r"entry function 'void (.*?)\([\w:]+\)' .*?(\d+) bytes spill stores.*?Used (\d+) reg"
    for name, spilled, used in sorted(re.findall(figures, text, re.DOTALL)):
        name = re.sub(r"\(.*Width\)(\d)", lambda x: widths[int(x[1])], name).rpartition("::")[2]
        yield f"| `{name}` | {used} | {spilled} |"


def traffic(programs: Sequence[Compiled]) -> Iterator[str]:
    """The least that a product moves: each buffer once, and a result that is added to thrice."""
    yield "| Case | Implementation | Bytes an entry |\n|---|---|---|"
    for x in programs:
        if re.match(r"matmul/(transposed-)?(vec|cols64)(-bfloat16)?/", x.case) and x.calls:
            adds = "spbench_cuda_matmul" in x.calls
            moved = x.inputs + 2 * x.scratch + x.output * (3 if adds else 1)
            yield f"| `{x.case}` | `{x.impl}` | {moved / x.entries:.1f} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", choices=PROFILES, default="smoke")
    parser.add_argument("--cases", type=re.compile, default="", metavar="REGEX")
    parser.add_argument("--kernels", action="store_true", help="also registers and bytes moved")
    args = parser.parse_args()
    jax.config.update("jax_num_cpu_devices", MOST_DEVICES)
    nvcc = subprocess.run(["nvcc", "--dryrun", "-E", "-x", "cu", os.devnull], capture_output=True)
    toolkit = re.search(r"TOP=(.*)", nvcc.stderr.decode())
    assert toolkit, "nvcc does not say where its toolkit is."
    os.environ["XLA_FLAGS"] = f"--xla_gpu_cuda_data_dir={toolkit[1]}"
    shape = f"1x1x{MOST_DEVICES}"
    gpus = topologies.get_topology_desc(platform="cuda", target_config=H100, topology=shape).devices
    native.__path__.insert(0, str(ROOT / "build/cuda"))
    cuda.register()

    names = (
        source.removesuffix(".py").replace("/", ".") for source in find_sources(ROOT / "benchmarks")
    )
    families = (import_module(f"spbench.benchmarks.{name}") for name in names)
    cases = (case for each in families for case in each.cases(PROFILES[args.profile].on("cuda")))
    faults: list[str] = []
    with table.assume_checked("cuda"):
        chosen = (case for case in cases if args.cases.search(case.name))
        chosen = (case for case in chosen if not re.search(ON_THE_HOST, case.name))
        programs = [found for case in chosen for found in checked(case, gpus, faults)]
    if not (programs or faults):
        parser.error(f"no case matches {args.cases.pattern!r}")
    print("| Operation | Programs | Longest compilation |\n|---|---|---|")
    for operation, found in sorted(grouped(programs, lambda x: x.case.rpartition("/")[0]).items()):
        print(f"| `{operation}` | {len(found)} | {max(x.seconds for x in found):.1f} s |")
    if args.kernels:
        print("", *registers(), "", *traffic(programs), sep="\n")
    print("", *faults, f"Compiled {len(programs)} programs. Faults: {len(faults)}.", sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
