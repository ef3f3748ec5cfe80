"""The parts of GitHub's REST API that spbench uses, served on loopback."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import count
from urllib.parse import parse_qsl, urlencode, urlsplit

BOT = "github-actions[bot]"
REPOSITORY = "octo/spbench"
TOKEN = "stand-in-token"
_FORBIDDEN = (403, {}, {"message": "Resource not accessible by integration"})


class StandIn(HTTPServer):
    """`scripted[method]` holds (status, headers, body) answers that come before the real ones."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.login, self.read_only = BOT, False
        self.comments, self.issues, self.pulls, self.requests = [], [], [], []
        self.scripted = {"GET": [], "POST": [], "PATCH": []}
        self._ids = count(1)

    def add_comment(self, number, login, body):
        user = login and {"login": login}
        self.comments.append({"id": next(self._ids), "issue": number, "user": user, "body": body})
        return self.comments[-1]

    def add_issue(self, login, body, **more):
        issue = {"number": len(self.issues) + 1, "user": {"login": login}, "state": "open"}
        self.issues.append(issue | {"body": body} | more)
        return self.issues[-1]

    def add_pull(self, number, repository, branch, commit):
        label = f"{repository.split('/')[0]}:{branch}"
        head = {"repo": {"full_name": repository}, "ref": branch, "sha": commit, "label": label}
        self.pulls.append({"number": number, "head": head})

    def answer(self, method, target, authorization, body):
        path, query = urlsplit(target).path, dict(parse_qsl(urlsplit(target).query))
        self.requests.append((method, path))
        if self.scripted[method]:
            return self.scripted[method].pop(0)
        if authorization != f"Bearer {TOKEN}":
            return 401, {}, {"message": "Bad credentials"}
        if path == "/user":
            return _FORBIDDEN if self.login.endswith("[bot]") else (200, {}, {"login": self.login})
        if method != "GET" and self.read_only:
            return _FORBIDDEN
        if len(body.get("body", "")) > 65_536:
            return 422, {}, {"message": "Validation Failed"}

        route = path.removeprefix(f"/repos/{REPOSITORY}/")
        if (method, route) == ("GET", "pulls"):
            pulls = [pull for pull in self.pulls if pull["head"]["label"] == query["head"]]
            return self._page(pulls, path, query)
        if (method, route) == ("POST", "issues"):
            return 201, {}, self.add_issue(self.login, body["body"], title=body["title"])
        if (method, route) == ("GET", "issues"):
            # `creator` is passed over, so that the client's own check of the author is tested.
            state = query.get("state", "open")
            issues = [issue for issue in self.issues if state in ("all", issue["state"])]
            return self._page(issues[::-1], path, query)
        for issue in self.issues:
            if (method, route) == ("PATCH", f"issues/{issue['number']}"):
                issue.update(body)
                return 200, {}, issue
        if found := re.fullmatch(r"issues/(\d+)/comments", route):
            number = int(found[1])
            if method == "POST":
                return 201, {}, self.add_comment(number, self.login, body["body"])
            return self._page([c for c in self.comments if c["issue"] == number], path, query)
        for comment in self.comments:
            if (method, route) == ("PATCH", f"issues/comments/{comment['id']}"):
                comment["body"] = body["body"]
                return 200, {}, comment
        return 404, {}, {"message": "Not Found"}

    def _page(self, items, path, query):
        size, page = min(int(query.get("per_page", 30)), 100), int(query.get("page", 1))
        pages = {"prev": page - 1} if page > 1 else {}
        if page * size < len(items):
            pages["next"] = page + 1
        link = ", ".join(
            f'<{self.url}{path}?{urlencode(query | {"page": number})}>; rel="{rel}"'
            for rel, number in pages.items()
        )
        return 200, {"link": link} if link else {}, items[(page - 1) * size : page * size]


class _Handler(BaseHTTPRequestHandler):
    def respond(self):
        sent = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "{}")
        status, headers, body = self.server.answer(
            self.command, self.path, self.headers["authorization"], sent
        )
        raw = json.dumps(body).encode()
        self.send_response(status)
        for name, value in {**headers, "content-length": len(raw)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(raw)

    do_GET = do_POST = do_PATCH = respond

    def log_message(self, *_):
        """Tests read spbench's stderr, which the server shares."""


@contextmanager
def serving():
    with StandIn() as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.005,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()


def environment(server):
    """The settings that point spbench at the stand-in, and nowhere else."""
    return {
        "GITHUB_API_URL": server.url,
        "GITHUB_REPOSITORY": REPOSITORY,
        "GITHUB_TOKEN": TOKEN,
        "no_proxy": "*",
    }
