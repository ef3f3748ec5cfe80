"""Keeping credentials from the measured code, and them and private paths from what is stored."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import spbench_runner
from spbench_runner.faults import Fault

_REASON_CHARACTERS, _TRACE_LINES, _TRACE_WIDTH = 400, 30, 200
_SECRET_NAME = re.compile(
    r"TOKEN(?!IZ)|SECRET|PASSW|PASSPHRASE|CREDENTIAL|COOKIE|WEBHOOK|ASKPASS|_PWD$|KEYS?(_|$)"
    r"|(^|_)(PASS|PW|AUTH|AUTHORIZATION|PAT|DSN|JWT)(_|$)|^(ACTIONS|GIT_CONFIG)_",
    re.IGNORECASE,
)
# Whatever holds them: the login in an address, GitHub's tokens, and private keys.
_SECRET_TEXT = r"(?<=://)[^/\s@]+(?=@)|\b(?:gh[pousr]|github_pat)_\w{16,}|-----BEGIN[^-]*KEY[\s\S]*"
# A header, a connection string, JSON or a command line with a credential in it.
_SECRET_WITHIN = re.compile(
    r"""(bearer|basic) \S|(pass(word|wd)?|pwd|secret|token|key|auth)["']?\s*[:= ]|(^| )-u \S+:""",
    re.IGNORECASE,
)
_RANDOM_TEXT = re.compile(r"(?=.*[a-z])(?=.*[A-Z])(?=.*\d)[\w+=-]{24,}")
_HARMLESS_VALUE = re.compile(r"\d{0,5}|true|false", re.IGNORECASE)  # As in MAX_TOKENS=512.
_SHORTEST_SECRET = 6  # A shorter one would be found in ordinary words.
_FOLDERS = re.compile(r"(?<![\w.:/~)\]])~?/(?:[^\s/'\":]+/)+")
# The frames of the runner, pytest and the import system, each with its indented lines of code.
_PLUMBING = re.compile(
    rf'^ *File "({re.escape(spbench_runner.__path__[0])}/|<frozen |.*/importlib/'
    r"|.*-packages/(_pytest|pytest_\w+|pluggy)/).*\n(    .*\n)*",
    re.MULTILINE,
)


def without_credentials(needed: re.Pattern[str] | None = None) -> dict[str, str]:
    """This process's environment variables, less those that are or hold a credential."""
    secrets = _secrets()

    def is_withheld(name: str) -> bool:
        value = os.environ[name]
        # A weak password, such as `runner`, must not cost the PATH.
        holds_one = not value.startswith("/") and secrets.search(value)
        return bool(_is_secret(name) or holds_one) and not (needed and needed.fullmatch(name))

    return {name: value for name, value in os.environ.items() if not is_withheld(name)}


def without_home(text: str) -> str:
    home = re.escape(str(Path.home()).rstrip("/") or "/nowhere")
    return re.sub(rf"(?<![\w.~]){home}(?![\w.-])", "~", text)


class Scrubber:
    """Makes text fit to store and post. Paths become relative to `roots`, or to an environment."""

    def __init__(self, roots: Sequence[Path] = ()) -> None:
        self._secrets = _secrets()
        folders = [re.escape(str(root)) for root in roots]
        libraries = rf"(?:{'|'.join(folders)}|)(?:/[^\s'\"]*)?/site-packages"
        self._roots = re.compile(rf"(?<![\w.)\]])(?:{'|'.join([libraries, *folders])})/")

    def value(self, value: Any) -> Any:
        """Of anything that JSON holds."""
        if isinstance(value, dict):
            return {self.value(key): self.value(item) for key, item in value.items()}
        if isinstance(value, str):
            return without_home(self._roots.sub("", self._secrets.sub("***", value)))
        return list(map(self.value, value)) if isinstance(value, list) else value

    def reason(self, text: str) -> str:
        """One short line, with only the last part of any other path."""
        return " ".join(_FOLDERS.sub("", self.value(text)).split())[:_REASON_CHARACTERS]

    def trace(self, text: str) -> str:
        """The frames of the benchmark and of what it calls, the innermost if there are many."""
        lines = _FOLDERS.sub("", self.value(_PLUMBING.sub("", text))).strip().splitlines()
        if not any("File " in line for line in lines):
            return ""
        kept = lines[:_TRACE_LINES] if "most recent call first" in text else lines[-_TRACE_LINES:]
        return "\n".join(line[:_TRACE_WIDTH] for line in kept)

    def fault(self, status: str, reason: str, trace: str = "") -> Fault:
        return Fault(status, self.reason(reason), self.trace(trace))


def _is_secret(name: str) -> bool:
    value = os.environ[name]
    is_suspect = _SECRET_NAME.search(name) or _RANDOM_TEXT.fullmatch(value)
    if not (value.startswith("/") or name.startswith(("XLA_", "JAX_", "PYTEST_"))):
        is_suspect = is_suspect or _SECRET_WITHIN.search(value)
    return bool(is_suspect) and not _HARMLESS_VALUE.fullmatch(value)


def _secrets() -> re.Pattern[str]:
    # A path, as of a file of keys, is no secret itself.
    values = (os.environ[name] for name in filter(_is_secret, os.environ))
    known = [x for x in values if len(x) >= _SHORTEST_SECRET and not os.path.lexists(x)]
    longest_first = sorted(known, key=len, reverse=True)
    return re.compile("|".join([*map(re.escape, longest_first), _SECRET_TEXT]))
