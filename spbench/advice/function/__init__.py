"""`spbench.measure`: a function's time and memory, now, in this process."""

from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd

from spbench_runner import Case

from .agreement import Agreement
from .contenders import contenders
from .in_process import measure_here
from .table import as_table


def measure(f: Callable[..., Any] | Mapping[str, Callable[..., Any]], *args: Any) -> pd.DataFrame:
    """Checks and times one function, or several that should agree, on the same arguments.

    The first row that runs is the reference. Half of the digits of every other result must agree
    with it, relative to its largest element. Where rounding the arguments moves the reference by
    more, as in a solver, ten times that movement is allowed, and the difference is shown. `dense`
    is skipped above 512 MiB, and `bcoo` goes through JAX's own `sparsify` if it needs that.

    Each function is jitted, and the arrays in its arguments and closure are passed in, so XLA
    cannot fold the work into a constant. In a mapping or on dense arguments, a function that cannot
    be jitted is timed as it is. Put keyword arguments in a lambda. A sparse matrix counts only as
    an argument. A gradient for a matrix is dense in the dense program, so to time one on the
    pattern, give a mapping with `spbench.grad(loss)`.

    It all runs in your process. So the interval cannot show how another process would differ, and a
    call that hangs or crashes takes yours with it.

    Args:
        f: A mapping from names to functions, of which the first is the reference. Or one
            function, which on sparse arguments is run as `dense`, `bcoo`, `spbench` and `prepared`.
        *args: Arrays are put on the device. Anything else is a constant of the jitted function.

    Returns:
        A row for each implementation: `status` and `reason`; `time` in seconds, with its 95%
        interval from `low` to `high`; `compile` in seconds; `temp_bytes` and `peak_bytes`.
    """
    functions = f.values() if isinstance(f, Mapping) else [f]
    if not functions or not all(map(callable, functions)):
        raise TypeError("measure needs a function, or a mapping from names to functions.")
    programs = contenders(f, args)
    agreement = Agreement(programs)
    impls = {name: program.implementation() for name, program in programs.items()}
    case = Case("measure", tuple, lambda: agreement, impls, check=agreement.check)
    return as_table(measure_here(case), programs, agreement.reference)
