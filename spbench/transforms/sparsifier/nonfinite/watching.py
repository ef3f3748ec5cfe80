"""Finds the steps of a program whose NaNs, or whose zeros' signs, can change a finite result.

An unstored zero meets nothing, so sparse steps give 0 where the dense `0 * inf` is NaN, and they
forget the sign of a zero. That shows only if something tests for it: a comparison, a cast to an
integer, a sort, a division. The steps that lead to such a test are *watched*; see doubts.py.
"""

import dataclasses
import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal, Var

from ... import jaxprs
from ...jaxprs import Jaxpr, JaxprEqn
from .guards import guard_of

_LOSING_NANS = ("mul", "div", "dot_general", "conv_general_dilated")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge", "is_finite")
# A NaN in any operand of these is a NaN at the same place in the result.
_KEEPING_NANS = """
abs add add_any convert_element_type copy div exp expm1 integer_pow log log1p logistic max min mul
neg pvary rsqrt sqrt square stop_gradient sub tanh
"""
_KEEPING_INFINITIES = """
add broadcast_in_dim convert_element_type copy neg pvary select_n sub transpose
"""
_NEVER_NEGATIVE_ZERO = "abs cos cosh dot_general exp exp2 logistic reduce_sum square"
_CALLS = (*jaxprs.CALLS, "custom_jvp_call", "custom_vjp_call", "remat2", "shard_map")


class Watched(NamedTuple):
    """Steps, each named by its first result."""

    for_nans: frozenset[Var] = frozenset()
    for_signs: frozenset[Var] = frozenset()
    # Their derivatives may lose a NaN that a backward rule tests for, so they have to be dense.
    for_guards: frozenset[Var] = frozenset()
    # Sums with an infinite constant behind them. They may lose a NaN too, unless they are watched.
    absorbing: frozenset[Var] = frozenset()

    def __contains__(self, step: object) -> bool:
        return step in self.for_nans or step in self.for_signs or step in self.for_guards


def watched_steps(jaxpr: Jaxpr, known: Watched) -> Watched:
    search = _Search()
    for result in search.through(jaxpr, [_Trail()] * len(jaxpr.invars)):
        search.for_nans |= result.tested
    found = map(
        search.named, (search.for_nans, search.for_signs, search.for_guards, search.absorbing)
    )
    return Watched(*map(frozenset.union, known, found))


def tests_nans(eqn: JaxprEqn) -> bool:
    """Whether a NaN in an operand may give something other than NaN."""
    name = eqn.primitive.name
    if name == "pow":
        return not _is_nonzero_number(eqn.invars[1])
    gives_floats = all(map(_is_float, eqn.outvars))
    is_special = name == "sort" or (name == "integer_pow" and eqn.params["y"] == 0)
    return any(map(_is_float, eqn.invars)) and (is_special or not gives_floats)


def tests_signs(eqn: JaxprEqn) -> range:
    """The places of the operands in which 0 and -0 may give different results."""
    name = eqn.primitive.name
    is_complex = any(_is_float(v, jnp.complexfloating) for v in eqn.invars)
    has_pole = name in ("rsqrt", "digamma") or (name == "integer_pow" and eqn.params["y"] < 0)
    has_branch_cut = is_complex and name in ("log", "log1p", "sqrt", "pow")
    if name in ("atan2", "bitcast_convert_type", "top_k") or has_pole or has_branch_cut:
        return range(len(eqn.invars))
    if name == "pow" and not (isinstance(eqn.invars[1], Literal) and eqn.invars[1].val >= 0):
        return range(1)
    return range(1, 2) if name == "div" else range(0)


def has_one_term(eqn: JaxprEqn) -> bool:
    """Whether it is a sum or product that adds nothing up, and so keeps a negative zero."""
    if eqn.primitive.name not in ("dot_general", "reduce_sum"):
        return False
    axes = eqn.params["axes"] if "axes" in eqn.params else eqn.params["dimension_numbers"][0][0]
    return all(jaxprs.aval_of(eqn.invars[0]).shape[axis] == 1 for axis in axes)


@dataclasses.dataclass(frozen=True)
class _Trail:
    """What lies behind a value. Each set of steps is the bits of an integer."""

    nans: int = 0  # From a step that may lose a NaN, to here.
    signs: int = 0  # Through which a zero's sign comes.
    signs_of_extremes: int = 0  # The same before a max or min, for explicit tests alone.
    # The arrays from which NaNs come to it place by place, and those whose NaNs all come.
    origins: int = 0
    keeps: int = 0
    # For a comparison that is yet to be used: its steps, and what it says of a NaN.
    tested: int = 0
    of_nan: bool = False
    is_maximum: bool = False
    is_guarded: bool = False  # Its cotangent goes on to a test for NaN.
    has_infinity: bool = False

    def __or__(self, other: "_Trail") -> "_Trail":
        return _Trail(
            self.nans | other.nans,
            self.signs | other.signs,
            self.signs_of_extremes | other.signs_of_extremes,
            self.origins | other.origins,
            self.keeps | other.keeps,
            is_guarded=self.is_guarded or other.is_guarded,
            has_infinity=self.has_infinity or other.has_infinity,
        )


class _Search:
    def __init__(self) -> None:
        self.for_nans = self.for_signs = self.for_guards = self.absorbing = 0
        self._steps: dict[Var, int] = {}
        self._arrays = 0

    def named(self, steps: int) -> set[Var]:
        return {result for result, place in self._steps.items() if steps >> place & 1}

    def through(self, jaxpr: Jaxpr, arguments: Sequence[_Trail]) -> list[_Trail]:
        return jaxprs.interpret(jaxpr, arguments, _constant, self._step)

    def _step(self, eqn: JaxprEqn, given: list[_Trail]) -> list[_Trail]:
        if not eqn.outvars:
            return []
        name = eqn.primitive.name
        step = 1 << self._steps.setdefault(eqn.outvars[0], len(self._steps))
        given = [_leading_to(step, x) for x in given]
        if name in _CALLS:
            guard, results = guard_of(eqn), self.through(jaxprs.called_jaxpr(eqn), given)
            for x in given if guard.of_operands else ():
                self.for_nans |= x.nans
            marks = _Trail(is_guarded=True)
            return [_leading_to(step, x | marks if guard.of_cotangents else x) for x in results]
        if name == "select_n" and (chosen := self._selected(step, *given)):
            return [chosen]
        # `stop_gradient(where(isfinite(max), max, 0))` is a log-sum-exp's shift, which cancels.
        if not (name == "stop_gradient" and given[0].is_maximum):
            self._use(given)
        if name in ("cond", "scan", "while"):
            return [_leading_to(step, self._anew(x)) for x in self._control(eqn, given)]

        whole = functools.reduce(operator.or_, given, _Trail())
        for x in (given[place] for place in tests_signs(eqn)):
            is_explicit = name in ("atan2", "bitcast_convert_type", "top_k")
            self.for_signs |= x.signs | x.signs_of_extremes * is_explicit
        if name in _COMPARISONS:
            is_shift = name == "is_finite" and given[0].is_maximum
            of_nan = name == "ne"
            return [
                _Trail(origins=whole.origins, tested=whole.nans, of_nan=of_nan, is_maximum=is_shift)
            ]
        if any(map(tests_nans, _own_steps(eqn))):
            self.for_nans |= whole.nans
        result = self._result(eqn, step, whole, any(x.is_maximum for x in given))
        return [result if _is_float(v) else _Trail() for v in eqn.outvars]

    def _result(self, eqn: JaxprEqn, step: int, whole: _Trail, has_maximum: bool) -> _Trail:
        name = eqn.primitive.name
        absorbs = whole.has_infinity and name in ("add", "sub")
        self.absorbing |= step * absorbs
        loses = name in _LOSING_NANS or absorbs
        nans = whole.nans | step * loses
        signs, of_extremes = whole.signs | step, whole.signs_of_extremes
        if name in ("reduce_max", "reduce_min"):
            signs, of_extremes = 0, signs | of_extremes
        elif _is_never_negative_zero(eqn):
            signs = of_extremes = 0
        is_maximum = name == "reduce_max" or (has_maximum and name in ("max", "broadcast_in_dim"))
        self.for_guards |= step * (whole.is_guarded and name in _LOSING_NANS)
        result = _Trail(
            nans,
            signs,
            of_extremes,
            is_maximum=is_maximum,
            is_guarded=whole.is_guarded,
            has_infinity=whole.has_infinity and name in _KEEPING_INFINITIES.split(),
        )
        if name not in _KEEPING_NANS.split():
            return self._anew(result)
        own = self._anew(result).origins if loses else 0
        return dataclasses.replace(result, origins=whole.origins | own, keeps=whole.keeps | own)

    def _selected(self, step: int, which: _Trail, *cases: _Trail) -> _Trail | None:
        """None if the choice may hide a NaN. `where(x > 0, x, x / 9)` passes each one on."""
        passes_on = len(cases) == 2 and not which.origins & ~cases[which.of_nan].keeps
        if which.tested and not (passes_on or which.is_maximum):
            return None
        whole = functools.reduce(operator.or_, cases)
        keeps = (
            functools.reduce(operator.and_, (x.keeps for x in cases)) | which.origins * passes_on
        )
        self._use(cases)
        return dataclasses.replace(
            whole,
            nans=whole.nans | which.tested,
            signs=whole.signs | step,
            keeps=keeps,
            tested=0 if passes_on else which.tested,
            is_maximum=which.is_maximum,
        )

    def _control(self, eqn: JaxprEqn, given: list[_Trail]) -> list[_Trail]:
        params = eqn.params
        if eqn.primitive.name == "cond":
            results = [self._use(self.through(branch, given[1:])) for branch in params["branches"]]
            return [functools.reduce(operator.or_, column) for column in zip(*results, strict=True)]
        if eqn.primitive.name == "scan":
            first, count = jaxprs.scan_counts(eqn)
            return self._loop(params["jaxpr"], given, slice(first, first + count))
        own, constants = given[: params["cond_nconsts"]], params["body_nconsts"]
        state = self._loop(params["body_jaxpr"], given[len(own) :], slice(constants, None))
        self._use(self.through(params["cond_jaxpr"], own + state))
        return state

    def _loop(self, body: Jaxpr, given: list[_Trail], carried: slice) -> list[_Trail]:
        def lasting(x: _Trail) -> _Trail:
            return _Trail(x.nans, x.signs, x.signs_of_extremes, is_guarded=x.is_guarded)

        given = list(map(lasting, given))
        while True:
            results = self._use(self.through(body, list(map(self._anew, given))))
            state = [x | lasting(y) for x, y in zip(given[carried], results, strict=False)]
            if state == given[carried]:
                return state + results[len(state) :]
            given[carried] = state

    def _use(self, values: Sequence[_Trail]) -> list[_Trail]:
        for x in values:
            self.for_nans |= x.tested
        return list(values)

    def _anew(self, x: _Trail) -> _Trail:
        """As an array whose places have nothing to do with those of earlier ones."""
        self._arrays += 1
        own = (1 << self._arrays) * bool(x.nans)
        return dataclasses.replace(x, origins=own, keeps=own, tested=0)


def _constant(value: object, aval: object) -> _Trail:
    is_number = jaxprs.is_plain(aval) and aval.size == 1 and not isinstance(value, jax.core.Tracer)  # type: ignore[arg-type]
    return _Trail(has_infinity=is_number and bool(np.isinf(np.asarray(value, complex))))


def _leading_to(step: int, x: _Trail) -> _Trail:
    return dataclasses.replace(x, nans=x.nans and x.nans | step, signs=x.signs and x.signs | step)


def _own_steps(eqn: JaxprEqn) -> list[JaxprEqn]:
    """A solver's test for convergence is no part of the result that it stands for."""
    if eqn.primitive.name in ("custom_linear_solve", *jaxprs.FOREIGN):
        return []
    return jaxprs.with_inner(eqn)


def _is_never_negative_zero(eqn: JaxprEqn) -> bool:
    name = eqn.primitive.name
    if has_one_term(eqn):
        return False
    if any(_is_float(v, jnp.complexfloating) for v in eqn.outvars):
        return name in ("dot_general", "reduce_sum")
    is_even_power = name == "integer_pow" and eqn.params["y"] % 2 == 0
    is_square = name == "mul" and eqn.invars[0] is eqn.invars[1]
    is_shifted = name in ("add", "sub") and any(map(_is_nonzero_number, eqn.invars))
    return name in _NEVER_NEGATIVE_ZERO.split() or is_even_power or is_square or is_shifted


def _is_nonzero_number(v: object) -> bool:
    return isinstance(v, Literal) and bool(np.all(np.asarray(v.val) != 0))


def _is_float(v: Var | Literal, kind: type = jnp.inexact) -> bool:
    return jaxprs.is_plain(v.aval) and jnp.issubdtype(v.aval.dtype, kind)
