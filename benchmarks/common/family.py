"""What every sparse case shares: its check, its facts, and who the rivals are."""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from spbench_runner import Case, Facts, Profile

from ..rivals.on_gpu import impls_of
from .check import check
from .default_cases import is_default
from .inputs import user_files
from .measured import set_up

_OWN = ("spbench", "prepared", "by-hand", "checked", "by-entries")


def family(cases: Callable[..., Iterator[Case]]) -> Callable[..., Iterator[Case]]:
    """Completes each case that a `cases(profile)` yields."""

    def completed(profile: Profile, **arguments: object) -> Iterator[Case]:
        set_up()
        found = cases(profile, **arguments)
        if (profile.name, profile.platform) == ("default", "cpu") and not arguments:
            own = user_files()
            found = (case for case in found if is_default(case.name) or _is_of(case.name, own))
        return (_completed(case, profile) for case in found)

    return completed


def _is_of(case: str, matrices: Collection[str]) -> bool:
    return any(case.endswith((f"/{name}", f"/{name}-file")) for name in matrices)


def _completed(case: Case, profile: Profile) -> Case:
    on_one_gpu = profile.platform == "cuda" and not case.name.startswith("shard/")
    impls = impls_of(case, on_one_gpu)
    rivals = impls.keys() - _OWN
    return replace(case, impls=impls, rivals=rivals, check=check, facts=_facts, backend=backend_of)


def backend_of(program: str) -> str:
    if "spbench_blocks" in program and "custom_call @tpu_custom_call" in program:
        return "pallas"
    if re.search(r'custom_call @"?cusparse', program):
        return "cusparse"
    # The compiler puts our custom call in the place of the one that splits it over devices.
    return "native" if re.search(r'custom_call @"?(spbench_|CustomSPMD)', program) else "xla"


def _facts(*inputs: np.ndarray | sp.sparray) -> Facts:
    a = next(filter(sp.issparse, inputs), None)
    if a is None:
        return {}
    rows, cols = map(int, a.shape)
    return {"rows": rows, "cols": cols, "nnz": int(a.size), "dtype": inputs[-1].dtype.name}
