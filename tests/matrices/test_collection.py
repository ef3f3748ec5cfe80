"""SuiteSparse names, against a loopback server."""

import gzip
import io
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from spbench.matrices import collection, read_matrix

TEXT = b"%%MatrixMarket matrix coordinate real general\n1 2 1\n1 2 7\n"


def archive(member="m/m.mtx"):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        info = tarfile.TarInfo(member)
        info.size = len(TEXT)
        tar.addfile(info, io.BytesIO(TEXT))
    return packed.getvalue()


# By name: the body, and the length that is promised.
REPLIES = {
    "m": (archive(), len(archive())),
    "escape": (archive("../../../escape.mtx"), None),
    "cut": (archive()[:-20], len(archive())),
    "cut-quietly": (archive()[:-4], None),
    "page": (b"<html>Sign in</html>", None),
    "bare": (gzip.compress(TEXT), None),
    "no-matrix": (archive("m/README"), None),
    "large": (bytes(5000), None),
    "promises-much": (b"x", 10**12),
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        name = Path(self.path).name.removesuffix(".tar.gz")
        if self.path.startswith("/MM/"):  # The real site redirects too.
            self.send_response(302)
            self.send_header("Location", f"/files/{name}.tar.gz")
            self.end_headers()
        elif name == "silent":
            self.server.over.wait()
        elif name not in REPLIES:
            self.send_error(404)
        else:
            body, length = REPLIES[name]
            self.send_response(200)
            if length:
                self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def asked(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.over = [], threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("SPBENCH_SUITESPARSE_URL", f"http://127.0.0.1:{server.server_port}/MM/")
        monkeypatch.setenv("SPBENCH_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setattr(collection, "_MAX_BYTES", 4000)
        monkeypatch.chdir(tmp_path)
        yield server.asked
        server.over.set()
        server.shutdown()


def locate(*names):
    return collection.locate(names, lambda message: None)


def files():
    return [str(path) for path in Path().rglob("*") if path.is_file()]


@pytest.mark.parametrize("name", ["HB/m", "HB/escape"])
def test_a_name_is_downloaded_once_and_only_into_the_cache(asked, name):
    (path,) = locate(name)
    assert locate(name) == [path]
    assert read_matrix(path).toarray().tolist() == [[0, 7]]
    assert (len(asked), asked[0]) == (2, f"/MM/{name}.tar.gz")
    assert files() == [f"cache/suitesparse/{name}.tar.gz"]


def test_a_path_that_exists_wins(asked):
    Path("HB").mkdir()
    Path("HB/m").write_bytes(TEXT)
    assert (locate("HB/m"), asked) == ([Path("HB/m")], [])


@pytest.mark.parametrize(
    "typo",
    ["data/foo.mtx", "here/foo", "foo", "../m", "HB/..", "/HB/m", "HB/m/m", "HB/m\n", "~n/m"],
)
def test_a_mistyped_path_downloads_nothing(asked, typo):
    Path("here").mkdir()
    with pytest.raises(FileNotFoundError, match="no such file"):
        locate("HB/m", typo)
    assert (asked, files()) == ([], [])


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("absent", "SuiteSparse has no such matrix"),
        ("cut", "cut short after"),
        ("cut-quietly", "damaged or cut short"),
        ("page", "not a tar archive"),
        ("bare", "not a tar archive"),
        ("no-matrix", "holds no .mtx"),
        ("large", "over the limit"),
        ("promises-much", "over the limit"),
        ("silent", "timed out"),
    ],
)
def test_a_bad_download_is_named_and_not_cached(monkeypatch, name, cause):
    if name == "silent":
        monkeypatch.setattr(collection, "_SILENT_SECONDS", 0.3)
    with pytest.raises(ValueError, match=f"HB/{name}: .*{cause}"):
        locate(f"HB/{name}")
    assert files() == []


def test_a_download_that_trickles_is_ended(monkeypatch):
    clock = iter(range(0, 10**6, 100))
    monkeypatch.setattr(collection, "monotonic", lambda: next(clock))
    with pytest.raises(ValueError, match="bytes a second"):
        locate("HB/m")
    assert files() == []
