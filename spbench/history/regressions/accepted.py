"""The file of regressions that the project has chosen to live with."""

import os
import re
import tomllib
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec.structs import replace

from ...errors import Refused
from ..text import spelled_out
from .findings import Event, Finding

DEFAULT_FILE = Path("accepted-regressions.toml")

_SHORTEST_HASH = 7
_LISTS = {"machines": "machine", "cases": "case", "impls": "impl", "metrics": "metric"}
_Names = Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]


class Accepted(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Covers what began at `commit`, in the series that the lists name. No list means all."""

    commit: str
    reason: str
    machines: _Names = ()
    cases: _Names = ()
    impls: _Names = ()
    metrics: _Names = ()

    def covers(self, event: Event) -> bool:
        lists = ((getattr(self, name), getattr(event.key, part)) for name, part in _LISTS.items())
        # Any suspect will do, since more nights may move the likeliest one.
        return any(map(self._names, event.suspects or [event.run])) and all(
            not allowed or value in allowed for allowed, value in lists
        )

    def _names(self, commit: str) -> bool:
        if len(self.commit) < _SHORTEST_HASH:
            return commit == self.commit
        return commit.lower().startswith(self.commit.lower())


class _AcceptedFile(msgspec.Struct, forbid_unknown_fields=True):
    accepted: tuple[Accepted, ...] = ()


def read_accepted(path: str | os.PathLike[str] | None = None) -> tuple[Accepted, ...]:
    """The entries of a file. Without one, those of accepted-regressions.toml if it exists."""
    if path is None and not DEFAULT_FILE.exists():
        return ()
    file = DEFAULT_FILE if path is None else Path(path)
    try:
        document = tomllib.loads(file.read_text(encoding="utf-8-sig"))
        entries = msgspec.convert(document, _AcceptedFile).accepted
    except UnicodeDecodeError as error:
        raise Refused(f"{file}: byte {error.start} is not UTF-8. Save it as UTF-8.") from None
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise Refused(
            f"{file}: {error}. Each entry is an [[accepted]] table with a commit and a reason in "
            f"quotes, and may have lists of {', '.join(_LISTS)}."
        ) from None
    for number, entry in enumerate(entries, 1):
        for name in ("commit", "reason"):
            if not getattr(entry, name).strip():
                raise Refused(f"{file}: entry {number} needs a '{name}'.")
    return tuple(replace(e, commit=e.commit.strip(), reason=e.reason.strip()) for e in entries)


def entry_for(finding: Finding) -> str:
    """An entry that covers the finding's failing series. It is refused until it has a reason."""
    failing = [event for event in finding.events if event.failing]
    commit = finding.commit[:12] or finding.events[0].run
    lines = ["[[accepted]]", f"commit = {_quoted(commit)}"]
    for name, part in _LISTS.items():
        values = sorted({getattr(event.key, part) for event in failing})
        if len(values) <= 8:
            lines.append(f"{name} = [{', '.join(map(_quoted, values))}]")
    return "\n".join([*lines, 'reason = ""'])


def _quoted(text: str) -> str:
    return '"' + spelled_out(re.sub(r'["\\]', r"\\\g<0>", text)) + '"'
