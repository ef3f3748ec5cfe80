"""Finding a pull request, and keeping one comment per platform on it."""

import json
from collections.abc import Collection, Iterator
from pathlib import Path

import msgspec

from ...errors import Refused
from ...history.comparison import Comparison, read_comparison
from .client import GitHub, GitHubError
from .markdown import render_absence, render_comment

# A closed list, because each platform that a file could name would earn another comment.
PLATFORMS = ("cpu", "gpu", "tpu")
_GPUS = ("cuda", "rocm")  # As a run records them.


class _Repository(msgspec.Struct):
    full_name: str


class Head(msgspec.Struct):
    """What a workflow ran on, according to GitHub. A fork that is gone leaves no repository."""

    event: str
    repository: _Repository | None = msgspec.field(name="head_repository", default=None)
    branch: str | None = msgspec.field(name="head_branch", default=None)
    commit: str = msgspec.field(name="head_sha", default="")


def post_artifacts(
    folder: Path, event: Path, author: str | None, expected: Collection[str] = ()
) -> Iterator[str]:
    """Posts the results that a `workflow_run` event's run left, and says what it does.

    A platform that was `expected` and has no valid result gets a comment that says so.
    """
    if folder.is_file():
        raise Refused(f"With --workflow-run, name the folder of results, not the file {folder}.")
    github = GitHub.from_environment()
    try:
        head = msgspec.convert(json.loads(event.read_bytes())["workflow_run"], Head)
    except (ValueError, KeyError, TypeError, RecursionError, msgspec.ValidationError):
        raise Refused(f"{event} is not a workflow_run event.") from None
    present = [kind for kind in PLATFORMS if (folder / f"{kind}.json").is_file()]
    if not (numbers := _pull_requests_at(github, head)):
        yield "Nothing to post: no open pull request is still at the run's commit."
        return

    faults = []
    for kind in dict.fromkeys([*present, *expected]) or ["cpu"]:
        text, path = render_absence(kind, head.commit), folder / f"{kind}.json"
        try:
            if kind in present:
                result = read_comparison(path)
                if (_kind(result), result.head.commit) != (kind, head.commit):
                    raise Refused(f"{path} is not a {kind} result for commit {head.commit}.")
                text = render_comment(result)
        except Refused as error:
            faults.append(str(error))  # One bad file does not hold back the others.
        yield from (_post(github, number, kind, text, author) for number in numbers)
    if faults:
        raise Refused(" ".join(faults))


def _kind(result: Comparison) -> str:
    return "gpu" if result.platform in _GPUS else result.platform


def _pull_requests_at(github: GitHub, head: Head) -> list[int]:
    """The open pull requests that are still at this head. The event lists none for a fork."""
    if head.event != "pull_request" or head.repository is None:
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
    if (kind := _kind(result)) not in PLATFORMS:
        raise Refused(
            f"Comments are posted for {', '.join(PLATFORMS)}, not for {result.platform[:40]!r}."
        )
    return _post(github, number, kind, render_comment(result), author)


def _post(github: GitHub, number: int, kind: str, text: str, author: str | None) -> str:
    marker = f"<!-- spbench:{kind} -->"
    body = f"{marker}\n{text}"
    comments = f"issues/{number}/comments"
    what = f"the {kind} comment on pull request {number}"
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
