"""A project that is not spbench: a src layout, a version from git, and a build that is offline."""

import json
import subprocess
import sys
import textwrap

from scratch_repo import git

from spbench.cli import main

PYPROJECT = """
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
"""
BACKEND = """
import json, pathlib, re, subprocess, zipfile

def build_wheel(folder, config_settings=None, metadata_directory=None):
    # Python 3.10 has no tomllib.
    settings = pathlib.Path("pyproject.toml").read_text()
    table = settings.split("[project]")[1].split("\\n[")[0]
    project = {key: json.loads(value) for key, value in re.findall("(.*) = (.*)", table)}
    name, version = project["name"], project.get("version")
    if not version:
        version = subprocess.check_output("git rev-list --count HEAD".split(), text=True).strip()
    needs = "".join(f"Requires-Dist: {line}\\n" for line in project.get("dependencies", ()))
    for extra, line in re.findall(r'optional-dependencies]\\n(\\w+) = ."(.*)"', settings):
        needs += f"Provides-Extra: {extra}\\nRequires-Dist: {line}; extra == '{extra}'\\n"
    file, info = f"{name}-{version}-py3-none-any.whl", f"{name}-{version}.dist-info"
    with zipfile.ZipFile(f"{folder}/{file}", "w") as wheel:
        for path in pathlib.Path("src").rglob("*.py"):
            compile(path.read_text(), path.name, "exec")
            wheel.write(path, path.relative_to("src"))
        header = f"Metadata-Version: 2.1\\nName: {name}\\nVersion: {version}\\n"
        wheel.writestr(f"{info}/METADATA", header + needs)
        tags = "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n"
        wheel.writestr(f"{info}/WHEEL", tags)
        wheel.writestr(f"{info}/RECORD", "")
    return file

build_editable = build_wheel
"""


class OtherProject:
    def __init__(self, root, name="waves"):
        self.root, self.name = root, name
        root.mkdir(parents=True)
        git(root, "init", "--quiet", "--initial-branch=main")
        self.write({"backend.py": BACKEND, ".gitignore": "__pycache__\n"} | self.settings())

    def settings(self, project='version = "1"', rest='[tool.spbench]\nsuite = "bench"'):
        return {
            "pyproject.toml": f'{PYPROJECT}[project]\nname = "{self.name}"\n{project}\n{rest}\n'
        }

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(textwrap.dedent(text))

    def commit(self, files):
        self.write(files)
        git(self.root, "add", ".")
        git(self.root, "commit", "--quiet", "--allow-empty", "--message", "Change")
        return git(self.root, "rev-parse", "HEAD")

    def publish(self, folder):
        """Puts its wheel where UV_FIND_LINKS can find it."""
        build = f"import runpy; runpy.run_path('backend.py')['build_wheel']({str(folder)!r})"
        subprocess.run([sys.executable, "-B", "-c", build], cwd=self.root, check=True)

    def compare(self, *arguments, base="HEAD~1", head="HEAD", budget=0.001):
        """The exit code, and the findings by case and metric."""
        self.result = self.root.parent / "result.json"
        options = ["--json", str(self.result), "--budget", str(budget), *arguments]
        code = main(["compare", base, head, *options])
        found = json.loads(self.result.read_text())["cases"]
        return code, {(item["case"], item["metric"]): item for item in found}


def verdicts(findings, metric="time"):
    return {case: item["verdict"] for (case, each), item in findings.items() if each == metric}
