"""How far a run has come, and how long the rest may take."""

import math
from dataclasses import dataclass
from time import monotonic
from typing import TextIO

_LOG_EVERY_SECONDS = 60
_GUESS_AFTER_SECONDS = 10


@dataclass
class Countdown:
    """On a terminal it keeps one line up to date, and in a log it adds one every minute."""

    cases: int
    stream: TextIO
    _done: float = 0
    _since: float | None = None
    _shown: float = -math.inf

    def advance(self, cases: float = 0) -> None:
        """The first call starts the clock. A run over several commits counts each from nothing."""
        now = monotonic()
        if self._since is None:
            self._since, self._done = now, 0
        self._done += cases
        share, spent = self._done / self.cases, now - self._since
        text = f"Measuring {self.cases} case{'s' * (self.cases > 1)}: {share:.0%}"
        if finished := share > 1 - 1e-9:
            text, self._since = f"{text} in {_duration(spent)}", None
        elif share and spent > _GUESS_AFTER_SECONDS:
            text += f", about {_duration(spent / share - spent)} left"
        if self.stream.isatty():
            print(f"\r{text}\x1b[K", end="\n" * finished, file=self.stream, flush=True)
        elif finished or now > self._shown + _LOG_EVERY_SECONDS:
            print(text, file=self.stream, flush=True)
            self._shown = now

    def clear(self) -> None:
        """Makes room for other output."""
        if self.stream.isatty():
            print("\r\x1b[K", end="", file=self.stream, flush=True)


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 90 else f"{seconds / 60:.0f} min"
