"""Prism's releases, taken from git history and installed into .tools."""

import shutil
import subprocess
import sys
from pathlib import Path

from prism_core.errors import PrismError
from prism_dev.local.files import locked
from tests.support.tools import FOLDER

ROOT = Path(__file__).parents[2]
RELEASES = (
    "e5fec6f388e97a528a49edcd412162001dd628b0",
    "30a8264b9921e25b3e5d5197d0292d796e06e238",
)
"""The released commits, oldest first. `make contract` and `make release-check` hold to each."""


def export(commit, folder, repository=ROOT):
    """Writes the commit's files into a new folder."""
    archive = subprocess.run(["git", "archive", commit], cwd=repository, capture_output=True)
    if archive.returncode:
        raise PrismError(
            f"the released commit {commit[:7]} is not in the history of {repository}; "
            "a shallow clone needs `git fetch --unshallow`"
        )
    folder.mkdir(parents=True)
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)


class Release:
    """Installed once, with the versions of its own lock file."""

    def __init__(self, commit):
        self.name = commit[:7]
        folder = FOLDER / f"release-{self.name}"
        self.source, self.python = folder / "source", folder / "venv/bin/python"
        self.prism = [str(self.python), "-m", "prism_cli"]
        with locked(folder.with_suffix(".lock"), 3600, f"{self.name} is still being installed"):
            if not (folder / ".complete").exists():
                shutil.rmtree(folder, ignore_errors=True)
                export(commit, self.source)
                print(f"Installing release {self.name}, once, into {folder}", file=sys.stderr)
                subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
                pip = [
                    self.python,
                    "-m",
                    "pip",
                    "install",
                    "--quiet",
                    "--disable-pip-version-check",
                ]
                subprocess.run([*pip, "-c", "requirements.lock", "."], cwd=self.source, check=True)
                (folder / ".complete").touch()
