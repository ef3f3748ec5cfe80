import json
import time

import pytest
from comparisons import BASE, HEAD, comparison, finding
from github_stand_in import BOT, REPOSITORY, TOKEN, environment, serving

from spbench.cli import main

MARKER = "<!-- spbench:cpu -->"


@pytest.fixture(autouse=True)
def github(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    with serving() as server:
        for name, value in environment(server).items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)
    return slept


@pytest.fixture
def comment(tmp_path):
    def run(*arguments, verdict="slower", **changes):
        (tmp_path / "r.json").write_text(comparison(finding(verdict), **changes).to_json())
        return main(["comment", "r.json", *arguments])

    return run


@pytest.fixture
def post(comment):
    return lambda *arguments, **changes: comment("--post", "--pr", "7", *arguments, **changes)


@pytest.fixture
def poster(tmp_path, github):
    github.add_pull(6, "fork/other", "tune", HEAD)
    github.add_pull(7, "fork/spbench", "tune", HEAD)

    def run(files, commit=HEAD):
        for name, result in files.items():
            (tmp_path / "in").mkdir(exist_ok=True)
            (tmp_path / "in" / f"{name}.json").write_text(result.to_json())
        event = {"event": "pull_request", "head_branch": "tune", "head_sha": commit}
        event |= {"head_repository": {"full_name": "fork/spbench"}, "pull_requests": []}
        (tmp_path / "event.json").write_text(json.dumps({"workflow_run": event}))
        return main(["comment", "in", "--post", "--workflow-run", "event.json"])

    return run


def test_without_post_it_only_prints(comment, github, capsys):
    assert comment() == 0
    assert "1 regression" in capsys.readouterr().out
    assert comment("--post") == comment("--pr", "7") == 2
    assert github.requests == []


@pytest.mark.parametrize(
    ("login", "arguments"), [(BOT, []), ("ada", []), ("app[bot]", ["--author", "app[bot]"])]
)
def test_one_comment_per_platform_is_kept_up_to_date(post, github, login, arguments):
    github.login = login
    for author in ["mallory"] * 230 + [None]:
        github.add_comment(7, author, MARKER)
    github.add_comment(7, login, f"> {MARKER}")
    others = [dict(other) for other in github.comments]

    assert post(*arguments) == post(*arguments, platform="gpu") == 0
    assert post(*arguments, verdict="faster") == post(*arguments, verdict="faster") == 0
    *before, cpu, gpu = github.comments
    assert before == others
    assert "no regressions" in cpu["body"] and "1 regression" in gpu["body"]
    assert [method for method, _ in github.requests if method != "GET"] == ["POST", "POST", "PATCH"]


def test_a_comment_deleted_meanwhile_is_posted_again(post, github):
    github.add_comment(7, BOT, MARKER)
    github.scripted["PATCH"] = [(404, {}, {})]
    assert post() == 0
    assert github.requests[-1][0] == "POST"


@pytest.mark.parametrize(
    ("status", "headers", "message", "wait"),
    [
        (403, {"retry-after": 7, "x-ratelimit-remaining": 0, "x-ratelimit-reset": 1030}, "", 7),
        (403, {"x-ratelimit-remaining": 0, "x-ratelimit-reset": 1030}, "", 31),
        (403, {"x-ratelimit-remaining": 9}, "You have exceeded a secondary rate limit", 60),
        (429, {}, "", 60),
    ],
)
def test_rate_limits_are_honoured(post, github, waits, monkeypatch, status, headers, message, wait):
    monkeypatch.setattr(time, "time", lambda: 1000)
    github.scripted["POST"] = [(status, headers, {"message": message})]
    assert post() == 0
    assert (waits, len(github.comments)) == ([wait], 1)


def test_retries_end_and_a_limit_is_not_taken_for_a_workflow_token(post, github, waits):
    github.scripted["GET"] = [(403, {"retry-after": 1}, {})] * 5
    assert post() == 2
    assert (waits, github.comments) == ([1] * 4, [])


def test_a_server_error_is_retried_unless_that_could_post_twice(post, github, waits):
    github.scripted |= {"GET": [(502, {}, None)], "POST": [(502, {}, None)]}
    assert post() == 2
    assert (waits, github.comments) == ([1], [])


def test_a_read_only_token_is_explained_without_waiting(post, github, waits, capsys):
    github.read_only = True
    assert post() == 2
    out, err = capsys.readouterr()
    assert "1 regression" in out and "read-only" in err
    assert waits == []


@pytest.mark.parametrize("way", ["link", "redirect"])
def test_the_token_never_goes_to_another_origin(post, github, capsys, way):
    with serving() as other:
        answers = {
            "link": (200, {"link": f'<{other.url}/x>; rel="next"'}, []),
            "redirect": (302, {"location": f"{other.url}/x"}, {}),
        }
        github.scripted["GET"] = [answers[way]]
        assert post("--author", BOT) == 2
    assert other.requests == []
    assert "the token goes only to" in capsys.readouterr().err


def test_a_redirect_within_the_origin_keeps_method_and_body(post, github):
    github.scripted["POST"] = [(307, {"location": f"/repos/{REPOSITORY}/issues/8/comments"}, {})]
    assert post() == 0
    assert [posted["issue"] for posted in github.comments] == [8]


@pytest.mark.parametrize(
    ("name", "value"),
    [("GITHUB_TOKEN", ""), ("GITHUB_TOKEN", f"{TOKEN}\nx"), ("GITHUB_REPOSITORY", "octo/..")],
)
def test_a_bad_setting_is_named_and_never_shown(post, github, monkeypatch, capsys, name, value):
    monkeypatch.setenv(name, value)
    assert post() == 2
    err = capsys.readouterr().err
    assert name in err and TOKEN not in err
    assert github.requests == []


def test_an_invented_platform_gets_no_comment(post, github):
    assert post(platform="cpu2") == 2
    assert github.requests == []


def test_the_poster_finds_a_forks_pull_request_from_the_event(poster, github):
    files = {name: comparison(finding(), platform=name) for name in ("cpu", "tpu", "other")}
    assert poster(files) == poster(files) == 0
    assert [posted["issue"] for posted in github.comments] == [7, 7]


def test_a_run_that_left_no_result_takes_the_green_comment_back(poster, github, tmp_path):
    assert poster({"cpu": comparison(finding())}) == 0
    next(tmp_path.rglob("cpu.json")).unlink()
    assert poster({}) == 0
    (posted,) = github.comments
    assert "could not be judged" in posted["body"] and "🟢" not in posted["body"]


def test_the_poster_skips_a_stale_head(poster, github, capsys):
    github.pulls[1]["head"]["sha"] = BASE
    assert poster({"cpu": comparison()}) == 0
    assert "no open pull request" in capsys.readouterr().err
    assert github.comments == []


def test_the_poster_refuses_a_result_of_another_commit_or_platform(poster, github):
    good = comparison(platform="tpu")
    assert poster({"cpu": comparison(head=good.base), "gpu": comparison(), "tpu": good}) == 2
    assert ["no valid result" in posted["body"] for posted in github.comments] == [
        True,
        True,
        False,
    ]
