"""A user's function as an implementation."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

import jax
import numpy as np

from spbench_runner import Arguments, Implementation, Unsupported

_NEEDS_VALUES = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)


@dataclass
class Program:
    """It is traced when it is first loaded, which tells whether it can be jitted."""

    spellings: Sequence[Callable[..., Any]]  # The first that can be traced is used.
    arguments: Callable[[], Arguments]
    prepare: Callable[..., Arguments] | None = None
    load_bytes: int = 0
    may_be_eager: bool = False
    is_stock: bool = False  # Then failing to trace is no fault of the user's.
    notes: list[str] = field(default_factory=list)
    trace_seconds: float = 0
    loaded: bool = False

    def implementation(self) -> Implementation:
        if self.may_be_eager and (reason := self._why_not_jitted()):
            self.notes.append(f"not jitted: {reason}")
            return Implementation(self._load, self.spellings[0], jit=False)
        return Implementation(
            self._load_traced,
            lambda constants, arrays: self._run(constants, arrays),
            prepare=self.prepare and self._prepared,
            load_bytes=lambda: self.load_bytes,
        )

    def call(self, arguments: Arguments) -> object:
        """On other arguments of the same types, once it has been loaded. This is not timed."""
        arguments = self.prepare(*arguments) if self.prepare else arguments
        return self._spelling(*arguments)

    def _why_not_jitted(self) -> str:
        try:
            self._trace(self.spellings[0], self.arguments())
        except _NEEDS_VALUES as error:
            return type(error).__name__
        except Exception:  # It may be the function's own fault. Calling it will tell.
            return "it cannot be traced"
        finally:
            self.notes.clear()
        return ""

    def _load(self) -> Arguments:
        self.loaded, self._spelling = True, self.spellings[0]
        return self.arguments()

    def _load_traced(self) -> Arguments:
        arguments = self._load()
        traced_with = self.prepare(*arguments) if self.prepare else arguments
        for spelling in self.spellings:
            self._spelling = spelling
            try:
                return self._trace(spelling, traced_with), _arrays(arguments)
            except Exception as error:
                if spelling is not self.spellings[-1]:
                    continue
                if self.is_stock:
                    cause = str(error).strip().partition("\n")[0]
                    raise Unsupported(f"{type(error).__name__}: {cause}") from error
                raise
        raise AssertionError("There is always a spelling.")

    def _prepared(self, constants: object, arrays: Arguments) -> Arguments:
        assert self.prepare
        return constants, self.prepare(*arrays)

    def _trace(self, function: Callable[..., Any], arguments: Arguments) -> object:
        """Returns the arrays that it closes over. As constants, XLA could fold the work away."""

        def of_arrays(arrays: Arguments) -> object:
            filled = jax.tree.map(lambda x, y: y if _is_array(x) else x, arguments, arrays)
            return function(*filled)

        start = perf_counter()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            closed, shapes = jax.make_jaxpr(of_arrays, return_shape=True)(_arrays(arguments))
        self.trace_seconds = perf_counter() - start
        self.notes += dict.fromkeys(str(warning.message) for warning in caught)
        self.notes += ["it returns nothing, so XLA leaves its work out"] * (not closed.out_avals)
        self._jaxpr, self._outputs = closed.jaxpr, jax.tree.structure(shapes)
        return jax.device_put(closed.consts)

    def _run(self, constants: list[jax.Array], arrays: Arguments) -> object:
        results = jax.core.eval_jaxpr(self._jaxpr, constants, *jax.tree.leaves(arrays))
        return jax.tree.unflatten(self._outputs, results)


def _is_array(leaf: object) -> bool:
    return isinstance(leaf, jax.Array | np.ndarray)


def _arrays(arguments: Arguments) -> Arguments:
    """On the device, with None in place of everything else."""
    return jax.tree.map(lambda x: jax.device_put(x) if _is_array(x) else None, arguments)
