"""The code of each release, out of git's history."""

import io
import os
import shutil
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from tests.support import clean_environment, require

# One commit for each release, oldest first.
RELEASES = [
    "d0b0107",
]

_SOURCE_FOLDERS = ("service", "client", "sim", "migrations")


@dataclass(frozen=True)
class Checkout:
    folder: Path

    @property
    def environment(self):
        """What makes Python, and so `ctpsrl`, run this code and not the installed one."""
        return {
            "PYTHONPATH": os.pathsep.join(str(self.folder / each) for each in _SOURCE_FOLDERS),
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "PYTHONUTF8": "1",
        }

    def run(self, *command, cwd, **environment):
        """Its output."""
        ended = subprocess.run(
            list(map(str, command)),
            cwd=cwd,
            env=clean_environment(**self.environment | environment),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            timeout=600,
        )
        assert ended.returncode == 0, f"{command}\n{ended.stdout}{ended.stderr}"
        return ended.stdout

    def page(self, name):
        return (self.folder / name).read_text("utf-8")


TODAY = Checkout(Path(__file__).parents[2])


def check_out(commit, cache):
    """Kept in `cache`, and with it what Numba compiles."""
    folder = cache / commit
    with FileLock(cache / f"{commit}.lock"):
        if not folder.exists():
            shutil.rmtree(partial := cache / f"{commit}.partial", ignore_errors=True)
            with tarfile.open(fileobj=io.BytesIO(_archive(commit))) as archive:
                archive.extractall(partial, filter="data")
            partial.rename(folder)
    return Checkout(folder)


def _archive(commit):
    git = require(shutil.which("git"), "git is not installed.")
    ended = subprocess.run([git, "archive", commit], cwd=TODAY.folder, capture_output=True)
    why = f"The release {commit} is not in git's history here. It needs a full clone."
    return require(ended.returncode == 0 and ended.stdout, why)
