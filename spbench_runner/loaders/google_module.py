"""What a suite gets for `import google_benchmark`.

The real one keeps its benchmarks and its `State` in C++, and runs every loop to its end by itself.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any


@dataclass
class Registered:
    """Its methods are the options that choose arguments, or change what an iteration means."""

    function: Callable[[Any], object]
    name: str
    arguments: list[tuple[int, ...]] = field(default_factory=list)
    labels: Sequence[str] = ()
    multiplier: int = 8
    has_fixed_count: bool = False
    has_own_clock: bool = False

    def arg(self, value: int) -> None:
        self.args([value])

    def args(self, values: Iterable[int]) -> None:
        self.arguments.append(tuple(values))

    def args_product(self, lists: Iterable[Iterable[int]]) -> None:
        self.arguments += product(*lists)

    def dense_range(self, start: int, limit: int, step: int = 1) -> None:
        self.args_product([range(start, limit + 1, step)])

    def range(self, start: int, limit: int) -> None:
        self.ranges([(start, limit)])

    def range_pair(self, lo1: int, hi1: int, lo2: int, hi2: int) -> None:
        self.ranges([(lo1, hi1), (lo2, hi2)])

    def ranges(self, bounds: Iterable[tuple[int, int]]) -> None:
        powers = [0, *(sign * self.multiplier**n for n in range(64) for sign in (1, -1))]
        self.args_product(sorted({a, b, *(x for x in powers if a < x < b)}) for a, b in bounds)

    def range_multiplier(self, multiplier: int) -> None:
        self.multiplier = multiplier

    def arg_name(self, name: str) -> None:
        self.labels = [name]

    def arg_names(self, names: Sequence[str]) -> None:
        self.labels = names

    def iterations(self, _: int) -> None:
        self.has_fixed_count = True

    def use_manual_time(self) -> None:
        self.has_own_clock = True


REGISTERED: list[Registered] = []


@dataclass
class _WithOptions:
    function: Callable[[Any], object]
    calls: tuple[tuple[str, Any, Any], ...] = ()


def _with_options(decorated: Any) -> _WithOptions:
    return decorated if isinstance(decorated, _WithOptions) else _WithOptions(decorated)


class _Option:
    def __getattr__(self, name: str) -> Callable[..., Callable[[Any], _WithOptions]]:
        def decorator(*args: object, **kwargs: object) -> Callable[[Any], _WithOptions]:
            def decorate(decorated: Any) -> _WithOptions:
                inner = _with_options(decorated)
                return _WithOptions(inner.function, ((name, args, kwargs), *inner.calls))

            return decorate

        return decorator


option = _Option()


def register(undefined: Any = None, *, name: str | None = None) -> Any:
    if undefined is None:
        return lambda decorated: register(decorated, name=name)
    given = _with_options(undefined)
    REGISTERED.append(found := Registered(given.function, name or given.function.__name__))
    for method, args, kwargs in given.calls:
        # The other options are about counts and reports, which the harness decides.
        if method in vars(Registered):
            getattr(found, method)(*args, **kwargs)
    return given.function


class _Constants(type):
    """Units, flags and complexities only change a report."""

    def __getattr__(cls, name: str) -> Any:
        return cls if name in ("Flags", "OneK") else __getattr__(name)


class Counter(float, metaclass=_Constants):
    def __new__(cls, value: float = 0.0, flags: object = 0, k: object = 0) -> "Counter":
        return super().__new__(cls, value)

    value = property(float)


State = object  # For annotations.


def main(argv: object = None) -> None:
    """The harness runs the benchmarks."""


def __getattr__(name: str) -> Any:
    if name in ("initialize", "run_benchmarks", "add_custom_context"):
        return lambda *_: None
    if name[:1] in ("k", "o"):
        return 0
    raise AttributeError(f"google_benchmark has no {name}")
