"""What spbench needs of GitHub's REST API: paging, rate limits, and a token that stays at home."""

import os
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlencode, urljoin, urlsplit

import requests
import tenacity

from ...errors import Refused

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
                raise Refused(f"Set {name} to {meaning}.")
        api_url, repository, token = values.values()
        address = urlsplit(api_url)
        if address.scheme != "https" and address.hostname not in _LOOPBACK:
            raise Refused("GITHUB_API_URL must use https, or the token would travel in clear.")
        api_url = api_url.rstrip("/").replace(":443/", "/").removesuffix(":443")
        return cls(api_url, repository, token)

    def login(self) -> str:
        """Whose name this token's comments bear."""
        try:
            return self._send("GET", f"{self.api_url}/user")[0]["login"]
        except GitHubError as error:
            if error.status in (403, 404):  # A workflow's token is no user.
                return WORKFLOW_AUTHOR
            raise

    def write(self, method: str, path: str, body: Mapping[str, str]) -> dict[str, Any]:
        """Creates or changes something at a path under the repository, such as `issues`."""
        return self._send(method, self._url(path), body)[0]

    def items(self, path: str, **query: str) -> Iterator[dict[str, Any]]:
        """Every item of a list under the repository, fetching pages as they are needed."""
        url = f"{self._url(path)}?{urlencode({**query, 'per_page': 100})}"
        for _ in range(_MAX_PAGES):
            page, response = self._send("GET", url)
            if not isinstance(page, list):
                raise GitHubError(f"GitHub's answer for {path} is not a list.")
            yield from page
            if "next" not in response.links:
                return
            url = urljoin(url, response.links["next"]["url"])
        raise GitHubError(f"GitHub's list of {path} did not end within {_MAX_PAGES} pages.")

    def marked(self, path: str, author: str, marker: str, **query: str) -> Iterator[dict[str, Any]]:
        """The issues or comments in a list that are by `author` and start with `marker`."""
        for item in self.items(path, **query):
            # Anyone can paste the marker, and a reply may quote it.
            ours = (item["user"] or {}).get("login", "").lower() == author.lower()
            if ours and (item["body"] or "").startswith(marker):
                yield item

    def _url(self, path: str) -> str:
        return f"{self.api_url}/repos/{self.repository}/{path}"

    def _send(self, method: str, url: str, body: object = None) -> tuple[Any, requests.Response]:
        try:
            with self._session() as session:
                response = _RETRYING(
                    session.request, method, url, json=body, timeout=_TIMEOUT_SECONDS
                )
        except requests.exceptions.InvalidSchema:
            raise GitHubError(
                f"Not following GitHub: the token goes only to {self.api_url}."
            ) from None
        except requests.RequestException as error:
            raise GitHubError(f"No answer from {self.api_url}: {error}.") from None
        try:
            answer = response.json()
        except ValueError:
            answer = None
        status = response.status_code
        if status < 300:
            # After some redirects a write is sent again as a GET, which would pass for success.
            if not isinstance(answer, dict | list) or response.request.method != method:
                raise GitHubError(f"{url} did not answer as GitHub does. Check GITHUB_API_URL.")
            return answer, response
        message = str(answer.get("message", "")) if isinstance(answer, dict) else ""
        fault = f"GitHub answered {method} {urlsplit(url).path} with {status} {message[:200]}"
        if (wait := _wait(response, _ATTEMPTS)) is not None:
            raise GitHubError(f"{fault.rstrip('. ')}. Try again in {wait:.0f} s or later.")
        raise GitHubError(f"{fault.rstrip('. ')}.{_remedy(method, status)}", status)

    def _session(self) -> requests.Session:
        def sign(request: requests.PreparedRequest) -> requests.PreparedRequest:
            request.headers["Authorization"] = f"Bearer {self.token}"
            return request

        session = requests.Session()
        session.auth = sign  # A plain header would lose to the user's .netrc.
        session.headers.update({"Accept": "application/vnd.github+json", "User-Agent": "spbench"})
        # With no adapter for any other origin, neither a link nor a redirect can lead there.
        session.adapters.clear()
        session.mount(urljoin(self.api_url, "/"), requests.adapters.HTTPAdapter())
        return session


def _wait(response: requests.Response, attempt: int) -> float | None:
    """Seconds until another attempt, or None if there should be none."""
    status, headers = response.status_code, response.headers
    if status >= 500 and response.request.method != "POST":  # A POST may have got through.
        return 2.0 ** (attempt - 1)
    if status not in (403, 429):
        return None
    if (after := headers.get("retry-after", "")).isdecimal():
        return float(after)
    exhausted = headers.get("x-ratelimit-remaining") == "0"
    if exhausted and (reset := headers.get("x-ratelimit-reset", "")).isdecimal():
        return max(float(reset) - time.time(), 0) + 1
    # A 403 also answers a read-only token.
    limited = status == 429 or exhausted or after or "rate limit" in response.text.lower()
    return 30.0 * 2**attempt if limited else None


_RETRYING = tenacity.Retrying(
    retry=tenacity.retry_if_result(lambda response: _wait(response, 1) is not None),
    wait=lambda state: (state.outcome and _wait(state.outcome.result(), state.attempt_number)) or 0,
    stop=tenacity.stop_after_attempt(_ATTEMPTS) | tenacity.stop_before_delay(_MAX_WAIT_SECONDS),
    retry_error_callback=lambda state: state.outcome and state.outcome.result(),
)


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
