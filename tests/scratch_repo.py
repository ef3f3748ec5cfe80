"""git, in a repository that a test has made."""

import subprocess


def git(repo, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
    command = ["git", *identity, "-c", "commit.gpgsign=false", *arguments]
    return subprocess.check_output(command, cwd=repo, text=True).strip()
