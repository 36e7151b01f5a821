"""The code of each release, taken from git's history."""

import io
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from tests.support import Server, clean_environment, require, run_ctpsrl, run_python

# The commit of each release, oldest first.
RELEASES = {
    "0.1.0": "d0b0107",
    "0.2.0": "7d5ea74",
}

_ROOT = Path(__file__).parents[2]
_SOURCE_FOLDERS = ("service", "client", "sim", "migrations")


@dataclass(frozen=True)
class Checkout:
    """A folder with one version of the source code."""

    version: str
    folder: Path

    @property
    def environment(self):
        """The variables that make Python import this version, beside today's tests."""
        folders = [*(self.folder / each for each in _SOURCE_FOLDERS), _ROOT]
        return {
            "PYTHONPATH": os.pathsep.join(map(str, folders)),
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "PYTHONUTF8": "1",
        }

    @property
    def _source(self):
        # The tests themselves import today's version, and have a fork server for it.
        return None if self is TODAY else self.environment

    def run(self, program, *arguments, cwd, **environment):
        """Run `ctpsrl`, `python` or `bash`, require that it succeeds, and return its output."""
        if program == "bash":
            ended = subprocess.run(
                [program, *arguments],
                cwd=cwd,
                env=clean_environment(**self.environment | environment),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                timeout=600,
            )
        else:
            run = {"ctpsrl": run_ctpsrl, "python": run_python}[program]
            ended = run(*arguments, source=self._source, cwd=cwd, **environment)
        assert ended.returncode == 0, f"{program} {arguments}\n{ended.stdout}{ended.stderr}"
        return ended.stdout

    def run_script(self, script, cwd, **environment):
        """Run a shell script, and return its output and the folder in which it ends.

        Lines that call `ctpsrl` are run without the shell, so that they can be forked.
        """
        output, joined = "", script.replace("\\\n", "")
        for part in filter(str.strip, re.split(r"^(ctpsrl .*)", joined, flags=re.MULTILINE)):
            if part.startswith("ctpsrl "):
                output += self.run(*shlex.split(part, comments=True), cwd=cwd, **environment)
            else:
                output += self.run("bash", "-ec", f"{part}\necho; pwd", cwd=cwd, **environment)
                cwd = Path(output.splitlines()[-1])
        return output, cwd

    def run_program(self, name, *arguments, cwd, **environment):
        """Run a module of `tests.promises.programs`, and return the JSON that it prints."""
        command = "python", "-m", f"tests.promises.programs.{name}", *arguments
        return json.loads(self.run(*command, cwd=cwd, **environment))

    def start_server(self, database_url, **environment):
        return Server(database_url, source=self._source, **environment).start()

    def page(self, name):
        return (self.folder / name).read_text("utf-8")


TODAY = Checkout("today", _ROOT)


def check_out(version, cache=_ROOT / ".pytest_cache" / "d" / "releases"):
    """Unpack a release or a commit into `cache`, where its compiled code is then kept too."""
    commit = RELEASES.get(version, version)
    cache.mkdir(parents=True, exist_ok=True)
    folder = cache / commit
    with FileLock(cache / f"{commit}.lock"):
        if not folder.exists():
            shutil.rmtree(partial := cache / f"{commit}.partial", ignore_errors=True)
            with tarfile.open(fileobj=io.BytesIO(_archive(commit))) as archive:
                archive.extractall(partial, filter="data")
            if commit == RELEASES["0.1.0"]:
                # Its dashboard locates Chart.js in this package on import. No test loads a chart.
                (partial / "service" / "chartkick").mkdir()
                (partial / "service" / "chartkick" / "__init__.py").touch()
            partial.rename(folder)
    return Checkout(version, folder)


def _archive(commit):
    git = require(shutil.which("git"), "git is not installed.")
    ended = subprocess.run([git, "archive", commit], cwd=TODAY.folder, capture_output=True)
    why = f"The release {commit} is not in git's history here. It needs a full clone."
    return require(ended.returncode == 0 and ended.stdout, why)
