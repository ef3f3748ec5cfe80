"""Finding a pull request, and keeping one comment per platform on it."""

import json
from pathlib import Path

import msgspec

from ...errors import Refused
from ...history.comparison import Comparison
from .client import GitHub, GitHubError
from .markdown import render_comment

# A closed list, because each platform that a file could name would earn another comment.
PLATFORMS = ("cpu", "gpu", "tpu")


class _Repository(msgspec.Struct):
    full_name: str


class Head(msgspec.Struct):
    """What a workflow ran on, according to GitHub. A fork that is gone leaves no repository."""

    event: str
    repository: _Repository | None = msgspec.field(name="head_repository", default=None)
    branch: str | None = msgspec.field(name="head_branch", default=None)
    commit: str = msgspec.field(name="head_sha", default="")


def read_head(event: Path) -> Head | None:
    """The head in a `workflow_run` event. None if it has no pull request."""
    try:
        head = msgspec.convert(json.loads(event.read_bytes())["workflow_run"], Head)
    except (ValueError, KeyError, TypeError, RecursionError, msgspec.ValidationError):
        raise Refused(f"{event} is not a workflow_run event.") from None
    return head if head.event == "pull_request" else None


def pull_requests_at(github: GitHub, head: Head) -> list[int]:
    """The open pull requests that are still at this head. The event lists none for a fork."""
    if head.repository is None:
        return []
    name, branch = head.repository.full_name, head.branch or ""
    numbers = []
    for pull in github.items("pulls", state="open", head=f"{name.partition('/')[0]}:{branch}"):
        repo, ref, sha = (pull["head"][key] for key in ("repo", "ref", "sha"))
        if repo and (repo["full_name"], ref, sha) == (name, branch, head.commit):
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
    comments = f"issues/{number}/comments"
    what = f"the {result.platform} comment on pull request {number}"
    for comment in github.marked(comments, author or github.login(), marker):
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
