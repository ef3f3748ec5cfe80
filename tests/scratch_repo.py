"""A git repository whose commits are tiny stand-ins for the kernels, and build offline."""

import subprocess

PYPROJECT = """
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
"""
BACKEND = """
import zipfile

def build_wheel(folder, config_settings=None, metadata_directory=None):
    source = open("spbench/__init__.py").read()
    compile(source, "__init__.py", "exec")
    name = "spbench-0-py3-none-any.whl"
    with zipfile.ZipFile(f"{folder}/{name}", "w") as wheel:
        wheel.writestr("spbench/__init__.py", source)
        info = "spbench-0.dist-info"
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\\nName: spbench\\nVersion: 0\\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nTag: py3-none-any\\n")
    return name
"""


def git(repo, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
    command = ["git", *identity, "-c", "commit.gpgsign=false", *arguments]
    return subprocess.check_output(command, cwd=repo, text=True).strip()


def create(repo, package="spbench"):
    (repo / package).mkdir(parents=True)
    (repo / "pyproject.toml").write_text(PYPROJECT)
    (repo / "backend.py").write_text(BACKEND.replace("spbench", package))
    git(repo, "init", "--quiet")
    return repo


def commit(repo, text, path="spbench/__init__.py"):
    (repo / path).write_text(text)
    git(repo, "add", ".")
    git(repo, "commit", "--quiet", "--message", "Change")
    return git(repo, "rev-parse", "HEAD")
