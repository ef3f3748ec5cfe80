"""The file of regressions that the project has chosen to live with."""

import os
import re
import tomllib
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from .findings import Event, Finding
from .text import spelled_out

DEFAULT_FILE = Path("accepted-regressions.toml")

_SHORTEST_HASH = 7
_LISTS = {"machines": "machine", "cases": "case", "impls": "impl", "metrics": "metric"}


@dataclass(frozen=True, kw_only=True)
class Accepted:
    """Covers what began at `commit`, in the series that the lists name. No list means all."""

    commit: str
    reason: str
    machines: tuple[str, ...] = ()
    cases: tuple[str, ...] = ()
    impls: tuple[str, ...] = ()
    metrics: tuple[str, ...] = ()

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


def read_accepted(path: str | os.PathLike[str] | None = None) -> tuple[Accepted, ...]:
    """The entries of a file. Without one, those of accepted-regressions.toml if it exists."""
    if path is None and not DEFAULT_FILE.exists():
        return ()
    file = DEFAULT_FILE if path is None else Path(path)
    try:
        document = tomllib.loads(file.read_text(encoding="utf-8-sig"))
        entries = document.pop("accepted", [])
        if document:
            raise ValueError(f"unknown key {next(iter(document))!r}. Start with [[accepted]]")
        if not isinstance(entries, list) or not all(isinstance(e, dict) for e in entries):
            raise ValueError("'accepted' is not a list of tables. Start each with [[accepted]]")
        return tuple(_entry(entry, f"entry {n}") for n, entry in enumerate(entries, 1))
    except UnicodeDecodeError as error:
        raise ValueError(f"{file}: byte {error.start} is not UTF-8. Save it as UTF-8.") from None
    except RecursionError:
        raise ValueError(f"{file}: nested too deeply for a list of entries.") from None
    except ValueError as error:
        raise ValueError(f"{file}: {error}.") from None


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


def _entry(entry: dict[str, Any], where: str) -> Accepted:
    known = [field.name for field in fields(Accepted)]
    for name in entry:
        if name not in known:
            raise ValueError(f"{where} has the unknown key {name!r}. Use {', '.join(known)}")
    found = {}
    for name in ("commit", "reason"):
        value = entry.get(name, "")
        if not isinstance(value, str):
            raise ValueError(f"'{name}' of {where} must be text in quotes")
        if not value.strip():
            raise ValueError(f"{where} needs a '{name}'")
        found[name] = value.strip()
    lists = {name: entry[name] for name in _LISTS if name in entry}
    for name, value in lists.items():
        if not (isinstance(value, list) and value and all(isinstance(v, str) for v in value)):
            raise ValueError(f"'{name}' of {where} must be a list of names, such as [\"a\"]")
    narrowed = {name: tuple(value) for name, value in lists.items()}
    return Accepted(commit=found["commit"], reason=found["reason"], **narrowed)
