import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from tests.support import clean_environment, require

CHECKOUT = Path(__file__).parents[2]


def run(*command, cwd=None, **extra):
    """Its output. Nothing in the environment leads it to the checkout, its caches or its git."""
    leads = ("PYTHON", "VIRTUAL_ENV", "NUMBA_", "GIT_")
    environment = {k: v for k, v in clean_environment().items() if not k.startswith(leads)}
    done = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=environment | extra,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def git(*arguments, cwd=None):
    program = require(shutil.which("git"), "git is not installed.")
    return run(program, *arguments, cwd=cwd, GIT_CONFIG_GLOBAL=os.devnull)


def uv(*arguments):
    require(find_spec("uv"), "uv is not installed. It is in the dev extra.")
    return run(sys.executable, "-m", "uv", *arguments)


def install(requirement, folder):
    """Into a new virtual environment. Returns the folder of its programs."""
    uv("venv", "--python", sys.executable, folder)
    uv("pip", "install", "--python", folder, requirement)
    return folder / "bin"
