"""What the measurements of one operation on a user's matrix say to do."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ...harness.worker import KEEPING_MEMORY
from ...history import OURS, units
from ...history.record import is_our_fault
from ...stats.noise import relative_deviation
from ...stats.winners import fastest, lead
from .session import Result

_CLOSE = 1.15
_ALLOCATOR_GAIN = 1.25

_LABELS = {
    "dense": "a dense array",
    "dense-tf32": "a dense array at JAX's default precision",
    "segment": "gather and segment_sum",
    "bcoo": "stock BCOO",
    "bcsr": "stock BCSR",
    "spbench": "spbench on a plain BCOO",
    "prepared": "spbench after prepare",
    "scipy": "SciPy",
    "plain": "a plain threaded loop in C",
    "mkl": "MKL",
    "torch": "PyTorch",
    "cusparse": "cuSPARSE",
    "jax-cusparse": "stock JAX through cuSPARSE",
    "by-entries": "spbench after prepare, with SPBENCH_CUDA_KERNELS=entries",
}
_STOCK = ("bcoo", "bcsr", "jax-cusparse")
_OUTSIDE_JAX = ("plain", "scipy", "mkl", "torch", "cusparse")


@dataclass(frozen=True)
class Advice:
    text: str
    use: str | None = None
    tied: tuple[str, ...] = ()  # The others that the noise cannot tell from the fastest.
    runner_up: str | None = None  # The fastest that is clearly slower.
    speedup: float | None = None  # Of `use`, over the runner-up.
    prepare_pays_after_calls: int | None = None
    speedup_interval: tuple[float, float] | None = None


def noise(result: Result) -> float:
    return relative_deviation(result.samples)


def advise(results: Sequence[Result]) -> Advice:
    faults = [
        f"Do not use {_label(r)}: it {'gave a wrong result' if r.status == 'wrong' else 'failed'}."
        for r in results
        if is_our_fault(r.impl, r.status)
    ]
    ranked = sorted((result for result in results if result.status == "ok"), key=_time)
    if not ranked:
        return Advice(" ".join([*faults, "Nothing could be measured."]))
    use, tied = _leaders(ranked)
    slower = [result for result in ranked if result is not use and result not in tied]
    jitted = [result for result in ranked if result.impl not in _OUTSIDE_JAX]
    best = _leaders(jitted)[0] if use.impl in _OUTSIDE_JAX and jitted else use
    calls, payback = _payback({x.impl: x for x in ranked}) if best.impl in OURS else (None, "")
    within_jax = "" if best is use else f"Under jit, use {_label(best)} ({_timed(best)})."
    sentences = [*faults, _verdict(use, tied, slower), within_jax, _allocator(best), payback]
    skipped = [result for result in results if result.status == "skipped"]
    if missing := [_label(r) for r in skipped if r.impl in OURS or r.out_of_time]:
        sentences.append(f"Not measured: {_listed(missing)}.")
    return Advice(
        " ".join(filter(None, sentences)),
        use.impl,
        tuple(result.impl for result in tied),
        slower[0].impl if slower else None,
        _time(slower[0]) / _time(use) if slower else None,
        calls,
        lead(use, slower[0]).interval if slower else None,
    )


def _leaders(ranked: Sequence[Result]) -> tuple[Result, list[Result]]:
    """Of those that tie for first place, the least trouble to use, and the others."""
    leaders = fastest(ranked)
    # On a noisy machine a tie can span a wide gap, and the faster side is still the better bet.
    close = [result for result in leaders if _time(result) < _CLOSE * _time(ranked[0])]
    use = min(close, key=lambda r: (r.impl in _OUTSIDE_JAX, r.prepare is not None))
    return use, [result for result in leaders if result is not use]


def _verdict(use: Result, tied: Sequence[Result], slower: Sequence[Result]) -> str:
    if not tied and not slower:
        return f"Only {_label(use)} could be measured, at {_timed(use)}."
    # Beside the runner-up: the best of ours, and of each thing that a user would otherwise run.
    kinds = (OURS, ("dense",), ("segment",), _OUTSIDE_JAX, _STOCK)
    groups = [[result for result in slower if result.impl in kind] for kind in kinds]
    firsts = [group[0] for group in (slower, *groups) if group]
    beaten = [result for result in slower if result in firsts and _beats(use, result)]
    text = f"A tie between {_listed([_label(result) for result in (use, *tied)])}. " if tied else ""
    text += f"Use {_label(use)} ({_timed(use)})"
    ours_lead = any(result.impl in OURS for result in (use, *tied))
    we_lose = not ours_lead and any(result.impl in OURS for result in beaten)
    text += ", which beats spbench here." if we_lose else "."
    if margins := [f"{_margin(use, result)} as fast as {_label(result)}" for result in beaten]:
        text += f" It is {_listed(margins)}."
    return text


def _allocator(result: Result) -> str:
    """A large result is mapped afresh in every call, unless the allocator keeps what is freed."""
    kept = result.time_keeping_memory
    if not kept or _time(result) < _ALLOCATOR_GAIN * kept:
        return ""
    settings = " ".join(f"{name}={value}" for name, value in KEEPING_MEMORY.items())
    return f"Fresh memory takes much of that time. With {settings} it takes {units.seconds(kept)}."


def _payback(measured: dict[str, Result]) -> tuple[int | None, str]:
    plain, prepared = measured.get("spbench"), measured.get("prepared")
    if not plain or not prepared or prepared.prepare is None:
        return None, ""
    if _beats(prepared, plain):
        calls = math.ceil(prepared.prepare / (_time(plain) - _time(prepared)))
        cost, plural = units.seconds(prepared.prepare), "s" * (calls > 1)
        return calls, f"prepare takes {cost}, and pays for itself after {calls:,} call{plural}."
    if _beats(plain, prepared):
        return None, "prepare never pays for itself: calls get slower."
    if _time(plain) >= _CLOSE * _time(prepared):
        return None, "The noise is too high to say when prepare pays for itself."
    return None, "prepare gains nothing beyond the noise, so it may never pay for itself."


def _beats(one: Result, other: Result) -> bool:
    return lead(one, other).low > 1


def _time(result: Result) -> float:
    assert result.time is not None
    return result.time


def _timed(result: Result) -> str:
    return units.time(_time(result), result.interval)


def _margin(one: Result, other: Result) -> str:
    ratio = lead(one, other)
    return f"{units.ratio(ratio.value)} {units.reach(ratio.value, ratio.interval)}"


def _label(result: Result) -> str:
    return _LABELS.get(result.impl, result.impl)


def _listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(items[:-1]), items[-1])))
