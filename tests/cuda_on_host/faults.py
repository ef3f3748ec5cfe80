"""Plants bugs in a copy of the CUDA sources, to show that the emulation finds them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TEST = "tests/kernels/test_tiles.py::test_compressed_rows[single entries]"
FAULTS = {
    "wrong result": ("warp.cuh", "key != previous", "key > previous + 4", "Arrays are not equal"),
    "overrun": ("tiles.cuh", "probe <= job_.units", "probe <= job_.units + 1", "buffer-overflow"),
    "divergence": ("tiles.cuh", "low += count", "if (!before) break; low += count", "divergent"),
    "misalignment": (
        "warp.cuh",
        "load_aligned<N>(array +",
        "load_aligned<N>(1 + array +",
        "misaligned",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_is_found(tmp_path, fault):
    file, right, wrong, report = FAULTS[fault]
    # The copies keep their times, so only the kernels are compiled again.
    native = shutil.copytree(ROOT / "spbench/kernels/native", tmp_path / "native")
    build = shutil.copytree(Path(os.environ["SPBENCH_CUDA_ON_HOST"]).parent, tmp_path / "build")
    source = (native / "cuda" / file).read_text()
    assert source.count(right) == 1
    (native / "cuda" / file).write_text(source.replace(right, wrong))

    command = ["make", "-f", "tests/cuda_on_host/Makefile", f"--old-file={build}/handlers.o"]
    command += [f"NATIVE={native}", f"BUILD={build}", f"PYTHON={sys.executable}", f"ARGS='{TEST}'"]
    environment = {k: v for k, v in os.environ.items() if k not in ("LD_PRELOAD", "MAKEFLAGS")}
    done = subprocess.run(
        command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=600
    )
    assert done.returncode != 0
    assert report in done.stdout + done.stderr
