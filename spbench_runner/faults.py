"""Why an implementation has no figures."""

import traceback
from pathlib import Path

REFUSED = "refused"  # A status that is never stored: the command ends, with exit code 2.


class Wrong(Exception):
    """The result misses the reference."""


class Unsupported(Exception):
    """The implementation has no way to do this."""


class Skipped(Exception):
    """It could be done, but not here: a package, a device, memory or the input is missing."""


class Unusable(ValueError):
    """A setting is at fault, so nothing can be measured. The command ends with this message."""


class Fault(Exception):
    """What went wrong in a worker, as its parent knows it. A crash or a bug has a `trace`."""

    def __init__(self, status: str, reason: str, trace: str = "") -> None:
        super().__init__(reason)
        self.status, self.reason, self.trace = status, reason, trace

    def __reduce__(self) -> tuple[type, tuple[str, ...]]:
        return Fault, (self.status, self.reason, self.trace)

    @staticmethod
    def of(error: BaseException) -> "Fault":
        if isinstance(error, Fault):
            return error
        known = {Wrong: "wrong", Skipped: "skipped", Unsupported: "unsupported", Unusable: REFUSED}
        for kind, status in known.items():
            if isinstance(error, kind):
                return Fault(status, str(error))
        reason = f"{type(error).__name__}: {error}"
        if _is_the_runners(error):
            return Fault(REFUSED, f"The harness cannot work with these versions: {reason}")
        status = "unsupported" if isinstance(error, NotImplementedError) else "failed"
        return Fault(status, reason, "".join(traceback.format_exception(error)))


def _is_the_runners(error: BaseException) -> bool:
    """Whether this package used a name that JAX or NumPy lacks, with no benchmark involved."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    while frames and frames[-1].f_code.co_name == "getattr":  # JAX's hook for removed names.
        frames.pop()
    is_here = frames and Path(frames[-1].f_code.co_filename).is_relative_to(Path(__file__).parent)
    return bool(is_here) and isinstance(error, AttributeError | ImportError)
