"""What JAX compiles while some code runs, and why."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import perf_counter

from ..compat import configured, jax
from .device import covered

_MISS = "TRACING CACHE MISS"


@dataclass(eq=False)
class Compilations:
    names: list[str] = field(default_factory=list)
    spans: list[tuple[float, float]] = field(default_factory=list)  # Tracing and lowering too.
    traced: list[str] = field(default_factory=list)
    trace_spans: list[tuple[float, float]] = field(default_factory=list)  # And lowering.
    misses: list[str] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return covered(sorted(self.spans))

    @property
    def trace_seconds(self) -> float:
        return covered(sorted(self.trace_spans))

    @property
    def reason(self) -> str:
        """In JAX's own words, for the outermost function that missed its cache."""
        why = " ".join(self.misses[0].split()) if self.misses else "JAX gives no reason"
        return f"compiles {', '.join(dict.fromkeys(self.names))} on every call: {why}"


_watchers: list[Compilations] = []


def _note(event: str, seconds: float, **details: str | int) -> None:
    name = str(details.get("fun_name", "a function"))
    for seen in _watchers if event.startswith("/jax/core/compile/") else ():
        seen.spans.append((perf_counter() - seconds, perf_counter()))
        if event.endswith("/backend_compile_duration"):
            seen.names.append(name)
        else:
            seen.trace_spans.append(seen.spans[-1])
            seen.traced += [name] * event.endswith("/jaxpr_trace_duration")


if jax:  # For good, since older releases cannot take a listener off again.
    jax.monitoring.register_event_duration_secs_listener(_note)


@contextmanager
def watching() -> Iterator[Compilations]:
    _watchers.append(seen := Compilations())
    try:
        yield seen
    finally:
        _watchers.remove(seen)


@contextmanager
def explaining() -> Iterator[Compilations]:
    class Keeper(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if _MISS in (message := record.getMessage()):
                seen.misses.append(re.sub(r" id=\d+", "", message).replace(_MISS, "cache miss"))

    logger, keeper = logging.getLogger("jax"), Keeper()
    level, propagate, handlers = logger.level, logger.propagate, logger.handlers
    logger.setLevel(logging.WARNING)
    logger.propagate, logger.handlers = False, [keeper]
    try:
        with watching() as seen, configured(jax_explain_cache_misses=True):
            yield seen
    finally:
        logger.setLevel(level)
        logger.propagate, logger.handlers = propagate, handlers
