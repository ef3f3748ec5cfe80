"""A small client for GitHub's REST API: paging, rate limits, and a token that stays at home."""

import json
import math
import os
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from email.message import Message
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlencode, urljoin, urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

WORKFLOW_AUTHOR = "github-actions[bot]"

_ATTEMPTS = 5
_MAX_WAIT_SECONDS = 900
_MAX_PAGES = 200
_TIMEOUT_SECONDS = 30
_LOOPBACK = ("127.0.0.1", "::1", "localhost")


class GitHubError(OSError):
    """`status` is that of a refusal, and None for a rate limit or any other fault."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class GitHub:
    api_url: str
    repository: str
    token: str = field(repr=False)

    @classmethod
    def from_environment(cls) -> "GitHub":
        # The address has no default, or an Enterprise token could go to github.com by an oversight.
        forms = {
            "GITHUB_API_URL": (r"https?://[^\s@?#]+", "an address such as https://api.github.com"),
            "GITHUB_REPOSITORY": (r"[\w-]+/(?!\.+$)[\w.-]+", "OWNER/NAME"),
            "GITHUB_TOKEN": (r"[!-~]+", "a token that may write to pull requests or issues"),
        }
        values = {name: os.environ.get(name, "").strip() for name in forms}
        for name, (pattern, meaning) in forms.items():
            if not re.fullmatch(pattern, values[name], re.ASCII):
                raise ValueError(f"Set {name} to {meaning}.")
        api_url, repository, token = values.values()
        address = urlsplit(api_url)
        if address.scheme != "https" and address.hostname not in _LOOPBACK:
            raise ValueError("GITHUB_API_URL must use https, or the token would travel in clear.")
        return cls(api_url.rstrip("/"), repository, token)

    def login(self) -> str:
        """Whose name this token's comments bear."""
        try:
            return self._send("GET", f"{self.api_url}/user")[0]["login"]
        except GitHubError as error:
            if error.status in (403, 404):  # A workflow's token is no user.
                return WORKFLOW_AUTHOR
            raise

    def write(self, method: str, path: str, body: Mapping[str, Any]) -> dict[str, Any]:
        """Creates or changes something at a path under the repository, such as `issues`."""
        return self._send(method, self._url(path), body)[0]

    def items(self, path: str, **query: str) -> Iterator[dict[str, Any]]:
        """Every item of a list under the repository, fetching pages as they are needed."""
        url = f"{self._url(path)}?{urlencode({**query, 'per_page': 100})}"
        for _ in range(_MAX_PAGES):
            page, headers = self._send("GET", url)
            if not isinstance(page, list):
                raise GitHubError(f"GitHub's answer for {path} is not a list.")
            yield from page
            following = re.search(r'<([^>]*)>[^<]*\brel="next"', headers.get("link", ""))
            if not following:
                return
            url = urljoin(url, following[1])
        raise GitHubError(f"GitHub's list of {path} did not end within {_MAX_PAGES} pages.")

    def _url(self, path: str) -> str:
        return f"{self.api_url}/repos/{self.repository}/{path}"

    def _send(self, method: str, url: str, body: Any = None) -> tuple[Any, Message]:
        waited = 0.0
        for attempt in range(_ATTEMPTS):
            status, headers, raw = self._exchange(method, url, body)
            try:
                answer = json.loads(raw)
            except ValueError:
                answer = None
            if status < 300:
                if not isinstance(answer, dict | list):
                    raise GitHubError(f"{url} did not answer in JSON. Check GITHUB_API_URL.")
                return answer, headers
            message = str(answer.get("message", "")) if isinstance(answer, dict) else ""
            fault = f"GitHub answered {method} {urlsplit(url).path} with {status} {message[:200]}"
            fault = fault.rstrip(". ")

            if status in (301, 302, 307, 308) and "location" in headers:
                url = urljoin(url, headers["location"])  # The repository was renamed.
                continue
            wait = _rate_limit_wait(status, headers, message, attempt)
            if wait is None and status >= 500 and method != "POST":  # A POST may have got through.
                wait = 2.0**attempt
            if wait is None:
                raise GitHubError(f"{fault}.{_remedy(method, status)}", status)
            waited += wait
            if waited > _MAX_WAIT_SECONDS or attempt == _ATTEMPTS - 1:
                raise GitHubError(f"{fault}. Try again in {wait:.0f} s or later.")
            time.sleep(wait)
        raise GitHubError(f"{fault}, and kept redirecting.")

    def _exchange(self, method: str, url: str, body: Any) -> tuple[int, Message, bytes]:
        if _origin(url) != _origin(self.api_url):
            raise GitHubError(f"Not following {url}: the token goes only to {self.api_url}.")
        headers = {
            "Accept": "application/vnd.github+json",
            "Authorization": f"Bearer {self.token}",
            "Content-Type": "application/json",
            "User-Agent": "spbench",
        }
        data = None if body is None else json.dumps(body).encode()
        request = Request(url, data, headers, method=method)
        try:
            try:
                response = build_opener(_NoRedirects).open(request, timeout=_TIMEOUT_SECONDS)
            except HTTPError as refusal:
                response = refusal
            with response:
                return response.status, response.headers, response.read()
        except (OSError, HTTPException) as error:
            reason = getattr(error, "reason", error)
            raise GitHubError(f"No answer from {self.api_url}: {reason}.") from None


class _NoRedirects(HTTPRedirectHandler):
    """urllib would carry the token to any host, and turn a POST into a GET."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


def _origin(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return parts.scheme, parts.netloc.lower().removesuffix(":443")


def _rate_limit_wait(status: int, headers: Message, message: str, attempt: int) -> float | None:
    """Seconds to wait, or None if this is no rate limit: a 403 also answers a read-only token."""
    if status not in (403, 429):
        return None
    if (after := _number(headers.get("retry-after", ""))) is not None:
        return after
    exhausted = headers.get("x-ratelimit-remaining") == "0"
    if exhausted and (reset := _number(headers.get("x-ratelimit-reset", ""))) is not None:
        return max(reset - time.time(), 0) + 1
    if status == 429 or exhausted or "retry-after" in headers or "rate limit" in message.lower():
        return 60.0 * 2**attempt
    return None


def _number(text: str) -> float | None:
    try:
        value = float(text)
    except ValueError:
        return None
    return value if 0 <= value < math.inf else None


def _remedy(method: str, status: int) -> str:
    if status == 401:
        return " Check GITHUB_TOKEN."
    if status == 403 and method != "GET":
        return (
            " The token may be read-only, as it always is for a fork's or Dependabot's pull"
            " request. Post from a workflow_run workflow that has write permission."
        )
    if status == 404:
        return " Check the number and GITHUB_REPOSITORY, and that the token can see it."
    return ""
