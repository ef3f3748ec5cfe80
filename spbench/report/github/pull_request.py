"""Finding a pull request, and keeping one comment per platform on it."""

import json
from dataclasses import dataclass
from pathlib import Path

import msgspec

from ...errors import Refused
from ...history.comparison import Comparison
from .client import GitHub, GitHubError
from .markdown import render_comment

# A closed list, because each platform that a file could name would earn another comment.
PLATFORMS = ("cpu", "gpu", "tpu")


@dataclass(frozen=True)
class Head:
    """What a workflow ran on, according to GitHub."""

    repository: str
    branch: str
    commit: str


class _Repository(msgspec.Struct):
    full_name: str


class _WorkflowRun(msgspec.Struct):
    event: str
    head_repository: _Repository | None = None
    head_branch: str | None = None
    head_sha: str = ""


def read_head(event: Path) -> Head | None:
    """The head in a `workflow_run` event. None if it has no pull request or its fork is gone."""
    try:
        run = msgspec.convert(json.loads(event.read_bytes())["workflow_run"], _WorkflowRun)
    except (ValueError, KeyError, TypeError, RecursionError, msgspec.ValidationError):
        raise Refused(f"{event} is not a workflow_run event.") from None
    if run.event != "pull_request" or run.head_repository is None:
        return None
    return Head(run.head_repository.full_name, run.head_branch or "", run.head_sha)


def pull_requests_at(github: GitHub, head: Head) -> list[int]:
    """The open pull requests that are still at this head. The event lists none for a fork."""
    owner = head.repository.partition("/")[0]
    numbers = []
    for pull in github.items("pulls", state="open", head=f"{owner}:{head.branch}"):
        now = pull["head"]
        if now["repo"] and Head(now["repo"]["full_name"], now["ref"], now["sha"]) == head:
            numbers.append(pull["number"])
    return numbers


def post_comment(github: GitHub, number: int, result: Comparison, author: str | None) -> str:
    """Creates or updates the comment for the result's platform, and says which it did."""
    if result.platform not in PLATFORMS:
        raise Refused(
            f"Comments are posted for {', '.join(PLATFORMS)}, not for {result.platform[:40]!r}."
        )
    marker = f"<!-- spbench:{result.platform} -->"
    body = f"{marker}\n{render_comment(result)}"
    author = (author or github.login()).lower()
    comments = f"issues/{number}/comments"
    what = f"the {result.platform} comment on pull request {number}"
    for comment in github.items(comments):
        # Anyone can paste the marker, and a reply may quote it.
        ours = (comment["user"] or {}).get("login", "").lower() == author
        if not ours or not (comment["body"] or "").startswith(marker):
            continue
        if comment["body"].strip() == body.strip():
            return f"Kept {what}, which is up to date."
        try:
            github.write("PATCH", f"issues/comments/{comment['id']}", {"body": body})
            return f"Updated {what}."
        except GitHubError as error:
            if error.status != 404:  # Otherwise it has just been deleted.
                raise
    github.write("POST", comments, {"body": body})
    return f"Posted {what}."
