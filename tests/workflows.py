"""Runs a job of a GitHub workflow here: its own `run` lines, with stand-ins for its actions."""

import functools
import itertools
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import yaml
from scratch_repo import git

_JOBS = itertools.count()


def _with_our_actions(steps, known):
    """The steps of this repository's composite actions, in place of those that use them."""
    for step in steps:
        if not (found := re.fullmatch(r"example/spbench/?(.*)@.*", step.get("uses", ""))):
            yield step
            continue
        folder = Path(__file__).parents[1] / found[1]
        action = yaml.safe_load((folder / "action.yml").read_text())
        inputs = {name: each["default"] for name, each in action["inputs"].items()}
        known |= {f"inputs.{name}": x for name, x in (inputs | step.get("with", {})).items()}
        for inner in action["runs"]["steps"]:
            assert "uses" in inner or inner["shell"] == "bash"
            yield inner | {"env": inner.get("env", {}) | {"GITHUB_ACTION_PATH": folder}}


@dataclass
class Runner:
    """One machine with one clone. `overrides` win over a workflow's own variables."""

    clone: Path
    scratch: Path
    overrides: dict

    def shell(self, script, variables=()):
        """What the script prints. It must exit with 0."""
        done = subprocess.run(
            ["bash", "-e", "-o", "pipefail", "-c", script],
            cwd=self.clone,
            env=os.environ | dict(variables) | self.overrides,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=1500,
        )
        assert done.returncode == 0, f"{script}\n{done.stdout[-6000:]}\n{done.stderr[-6000:]}"
        return done.stdout

    def job(self, workflow, name, expressions, edits=(), **variables):
        """Runs every step, and returns the job's outputs and its step summary.

        `expressions` gives each `${{ ... }}` by its text, so one that is added fails by name.
        `edits` are pairs of a text in the commands and what replaces it.
        """
        job = yaml.safe_load((self.clone / ".github/workflows" / workflow).read_text())["jobs"][
            name
        ]
        temp = self.scratch / "temp"
        shutil.rmtree(temp, ignore_errors=True)
        temp.mkdir()
        known = expressions | {
            "runner.temp": temp,
            "github.run_attempt": 1,
            "strategy.job-index": next(_JOBS),
        }

        def filled(value):
            return re.sub(r"\$\{\{ (.*?) \}\}", lambda found: str(known[found[1]]), str(value))

        def settings(holder):
            return {key: filled(value) for key, value in holder.get("env", {}).items()}

        outputs, summary = temp / "outputs", temp / "summary"
        outputs.touch()
        summary.touch()
        variables |= {"GITHUB_OUTPUT": str(outputs), "GITHUB_STEP_SUMMARY": str(summary)}
        (paths := temp / "paths").touch()
        variables |= {"GITHUB_PATH": str(paths)}
        variables |= {"RUNNER_TEMP": str(temp), **settings(job)}
        known |= {f"env.{key}": value for key, value in variables.items()}
        for step in _with_our_actions(job["steps"], known):
            if "run" in step:
                script = functools.reduce(
                    lambda text, edit: text.replace(*edit), edits, step["run"]
                )
                path = os.pathsep.join([*paths.read_text().splitlines(), os.environ["PATH"]])
                self.shell(script, variables | settings(step) | {"PATH": path})
            else:
                options = step.get("with", {})
                self._act(
                    step["uses"].partition("@")[0], lambda key, o=options: filled(o[key]), options
                )
        lines = outputs.read_text().splitlines()
        return dict(line.split("=", 1) for line in lines), summary.read_text()

    def _act(self, action, option, given):
        artifacts = self.scratch / "artifacts"
        if action == "actions/checkout":
            # Only the environment and the builds outlive a job, to save minutes.
            git(self.clone, "clean", "-dfxq", "--exclude=/.venv", "--exclude=/.asv")
        elif action in ("actions/upload-artifact", "actions/upload-pages-artifact"):
            paths = [self.clone / line for line in option("path").splitlines()]
            root = Path(os.path.commonpath([p if p.is_dir() else p.parent for p in paths]))
            for path in paths:
                target = artifacts / option("name") / path.relative_to(root)
                target.parent.mkdir(parents=True, exist_ok=True)
                (shutil.copytree if path.is_dir() else shutil.copy)(path, target)
        elif action == "actions/download-artifact":
            for artifact in artifacts.glob(option("pattern")):
                own_folder = "" if given.get("merge-multiple") else artifact.name
                shutil.copytree(artifact, Path(option("path"), own_folder), dirs_exist_ok=True)
        else:
            assert action == "actions/setup-python", f"Nothing stands in for {action}."
