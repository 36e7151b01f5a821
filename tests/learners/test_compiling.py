"""The cache of compiled code, and the private Numba behaviour that `ctpsrl.jit` relies on."""

import os
import subprocess
import sys

import numba
import numpy as np
import pytest

from ctpsrl.jit import subroutine

FILES = {
    "__init__.py": "",
    "constants.py": "FACTOR = 2\n",
    "unrelated.py": "def describe():\n    return 1\n",
    "shapes.py": """
from typing import NamedTuple

class Point(NamedTuple):
    x: int
    y: int
""",
    "inner.py": """
from ctpsrl.jit import subroutine
from package.constants import FACTOR

@subroutine
def scale(x):
    return FACTOR * x
""",
    "middle.py": """
from ctpsrl.jit import subroutine
from package import inner

@subroutine
def forward(x):
    return inner.scale(x)
""",
    "outer.py": """
from ctpsrl.jit import compiled
from package.middle import forward
from package.shapes import Point
from package.unrelated import describe

@compiled
def entry(point):
    return forward(point.x)
""",
}
SCRIPT = """
import os, sys

def read_only(event, arguments):
    writes = event == "os.mkdir" or (event == "open" and arguments[2] & (os.O_RDWR | os.O_WRONLY))
    if (writes or event == "os.remove") and not str(arguments[0]).startswith(sys.argv[1]):
        if os.path.isabs(str(arguments[0])):
            raise OSError(30, "Read-only file system")

sys.addaudithook(read_only)
from package.outer import Point, entry

print(entry(Point(x=21, y=0)), len(entry.stats.cache_hits))
"""


@pytest.fixture
def package(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (folder := tmp_path / "package").mkdir()
    for name, text in FILES.items():
        (folder / name).write_text(text)
    return folder


def run(package, writable="", **variables):
    """Return the result, and whether the machine code came from the cache."""
    command = [sys.executable, "-B", package.with_name("script.py"), writable]
    environment = os.environ | {"NUMBA_CACHE_DIR": ""} | variables
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    result, hits = map(int, done.stdout.split())
    return result, hits > 0


def edit(file, old, new):
    file.write_text(file.read_text().replace(old, new))


def test_a_change_in_another_file_takes_effect_and_old_files_are_deleted(package):
    (cache := package / "__pycache__").mkdir()
    for name in ("outer.entry-7.py311.nbi", "removed.function-1.py311.1.nbc"):
        (cache / name).write_text("from an earlier release")
    assert run(package) == (42, False)
    edit(package / "unrelated.py", "1", "2")
    assert run(package) == (42, True)
    edit(package / "inner.py", "FACTOR * x", "FACTOR * x + 1")
    assert run(package) == (43, False)
    edit(package / "constants.py", "2", "3")
    assert run(package) == (64, False)
    edit(package / "shapes.py", "x: int\n    y: int", "y: int\n    x: int")
    assert run(package) == (64, False)
    assert sorted(file.suffix for file in cache.iterdir()) == [".nbc", ".nbi"]


def test_comments_and_docstrings_recompile_nothing(package):
    edit(package / "outer.py", "def entry(point):", 'def entry(point):\n    """Before."""')
    assert run(package) == (42, False)
    edit(package / "outer.py", "Before.", "After,\n    on two lines.")
    edit(package / "outer.py", "@compiled", "# A comment that moves the function.\n@compiled")
    edit(package / "inner.py", "def scale(x):", 'def scale(x):\n    """A new docstring."""')
    assert run(package) == (42, True)


@pytest.mark.slow
def test_a_read_only_cache_is_used_and_none_is_needed(package, tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    folders = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "TMPDIR": str(temporary)}
    assert run(package, tmp_path, **folders) == (42, False)
    assert run(package, temporary, **folders) == (42, True)
    assert run(package, tmp_path / "nowhere", **folders) == (42, False)
    edit(package / "constants.py", "2", "3")
    assert run(package, temporary, **folders) == (63, False)
    assert not list(temporary.iterdir())


def test_a_subroutine_counts_no_references():
    """Allocating needs reference counts, so this compiles if Numba stops honouring `_nrt`."""

    @subroutine
    def allocate(size):
        return len(np.empty(size))

    with pytest.raises(Exception, match="NRT"):
        numba.njit(lambda size: allocate(size))(3)
