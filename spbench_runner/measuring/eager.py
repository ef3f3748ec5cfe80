"""Python code that calls JAX as it likes: it may compile at any time, and forget to wait."""

import asyncio
from collections import Counter
from collections.abc import Callable, Coroutine, Iterator
from contextlib import nullcontext
from functools import partial
from itertools import islice
from time import perf_counter
from typing import Any

from ..case import Benchmarked, Call, Test
from ..compat import jax, leaves, wait
from ..faults import Fault
from . import compilations, device
from .ready import Ready

_SETTLING_CALLS = 3  # A state may change its type once or twice, and compile again for that.
_SETTLING_SECONDS = 10
_MOST_ITEMS = 10**7


def load_eager(loaded: Ready, inputs: tuple[object, ...], check: bool, cold: bool) -> None:
    """With `check` a test also runs to its end, and compilations are counted."""
    impl = loaded.impl
    loaded.finish = device.barrier()
    if jax and cold:
        jax.clear_caches()
    began = perf_counter()
    with compilations.watching() as seen:

        def first_call(call: Call, untimed: Callable[[], float] = float) -> object:
            start, earlier = perf_counter(), seen.seconds
            with compilations.watching() as own:
                result = wait(call())
                loaded.finish()
            if not loaded.first_call_seconds:
                seconds = perf_counter() - start - own.seconds - untimed()
                loaded.first_call_seconds = max(seconds, 1e-9)  # It may compile while paused.
                loaded.lead_in_seconds = start - began - earlier
                # If the test has warmed it up, its compilation is among all that the test compiled.
                first = own if own.names else seen
                loaded.compile_seconds, loaded.trace_seconds = first.seconds, first.trace_seconds
                loaded.compiled = Counter(first.names)
            return result

        def consuming(call: Call) -> object:
            result = call()
            loaded.wait = _consumed if any(map(_is_lazy, leaves(result))) else None
            return _consumed(result) if loaded.wait else result

        if isinstance(impl, Test):
            if check and impl.rehearse:
                loaded.numbers = impl.rehearse(first_call)
            (benchmarked,) = impl.load()
        else:
            loaded.load_arguments(inputs)
            benchmarked = Benchmarked(lambda: nullcontext(partial(impl.run, *loaded.args)))
        start = perf_counter()
        with benchmarked.one_round() as call:
            loaded.set_up_seconds = 0 if benchmarked.repeats else perf_counter() - start
            loaded.result = first_call(partial(consuming, call), benchmarked.untimed)
        loaded.untimed = benchmarked.untimed
        loaded.set_up_seconds += max(benchmarked.untimed(), 0)

    # Walking a large result that holds no arrays would only add to its time.
    if not loaded.wait and any(hasattr(x, "block_until_ready") for x in leaves(loaded.result)):
        loaded.wait = wait
    if benchmarked.repeats:
        loaded.calls["time"] = loaded.waiting(call)
    else:
        loaded.one_round = benchmarked.one_round
    deadline = perf_counter() + _SETTLING_SECONDS
    for _ in range(_SETTLING_CALLS if check else 0):
        start = perf_counter()
        with loaded.calling("time") as call, compilations.explaining() as seen:
            if loaded.one_round:  # The first set-up may have compiled.
                loaded.set_up_seconds = perf_counter() - start
            loaded.repeats_result = call() is loaded.result and loaded.result is not None
        loaded.compilations = len(seen.names)
        loaded.recompiles = seen.reason if seen.names else ""
        loaded.retraces = [] if seen.names else seen.traced
        if not seen.names or perf_counter() > deadline:
            break


def _is_lazy(value: object) -> bool:
    return isinstance(value, Iterator | Coroutine)


def _consumed(result: object) -> object:
    """A generator or a coroutine does its work only when it is run."""

    def run(value: Any) -> object:
        if isinstance(value, Coroutine):
            return _consumed(asyncio.run(value))
        if len(items := list(islice(value, _MOST_ITEMS))) == _MOST_ITEMS:
            raise Fault("failed", f"it returns an iterator of over {_MOST_ITEMS:,} items")
        return items

    return wait([run(leaf) if _is_lazy(leaf) else leaf for leaf in leaves(result)])
