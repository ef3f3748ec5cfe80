"""Why an implementation has no figures."""

import re
import traceback

from ..errors import Refused

_REASON_CHARACTERS = 400


class Wrong(Exception):
    """The result misses the reference."""


class Unsupported(Exception):
    """The implementation has no way to do this."""


class Skipped(Exception):
    """It could be done, but not here: a package, a device, memory or the input is missing."""


class Fault(Exception):
    """What went wrong in a worker, as its parent knows it. Only a bug has a `trace`."""

    def __init__(self, status: str, reason: str, trace: str = "") -> None:
        super().__init__(reason)
        self.status, self.reason, self.trace = status, reason, trace

    @staticmethod
    def of(error: Exception) -> "Fault":
        known = {Wrong: "wrong", Skipped: "skipped", Unsupported: "unsupported", Refused: "failed"}
        for kind, status in known.items():
            if isinstance(error, kind):
                return Fault(status, str(error))
        status = "unsupported" if isinstance(error, NotImplementedError) else "failed"
        trace = "".join(traceback.format_exception(error))
        return Fault(status, f"{type(error).__name__}: {error}", trace)

    @property
    def shareable(self) -> str:
        """The reason as one short line, with only the last part of any absolute path."""
        without_folders = re.sub(r"(?<![\w.)\]])/(?:[^\s/'\":]+/)+", "", self.reason)
        return " ".join(without_folders.split())[:_REASON_CHARACTERS]
