"""The cache of compiled code, and the private Numba behaviour that `ctpsrl.jit` relies on."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core.compiler_lock import global_compiler_lock

import ctpsrl
from ctpsrl.jit import subroutine
from ctpsrl.jit.compiler import register_callees
from ctpsrl.jit.linking import optimising_together
from ctpsrl.jit.notice import MESSAGE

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

print(entry(Point(x=21, y=0)))
"""


@pytest.fixture
def package(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (folder := tmp_path / "package").mkdir()
    for name, text in FILES.items():
        (folder / name).write_text(text)
    return folder


def run(package, writable="", **variables):
    """Return the result, and whether it came without the notice of compiling."""
    command = [sys.executable, "-B", package.with_name("script.py"), writable]
    environment = os.environ | {"NUMBA_CACHE_DIR": ""} | variables
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stderr in ("", MESSAGE + "\n")
    return int(done.stdout), not done.stderr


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

    register_callees()
    with pytest.raises(Exception, match="NRT"):
        numba.njit(lambda size: allocate(size))(3)


def test_a_subroutine_is_compiled_once_and_only_as_part_of_its_caller():
    """This fails if Numba changes the interfaces that `ctpsrl.jit.linking` overrides."""

    @subroutine
    def double(x):
        return 2 * x

    @subroutine
    def quadruple(x):
        return double(double(x))

    register_callees()
    outer = numba.njit(lambda x: quadruple(x) + double(x) + double(1))
    with global_compiler_lock, optimising_together(outer.targetctx.codegen()):
        assert outer(3) == 20
    [version] = outer.typingctx.resolve_value_type(double).dispatcher.overloads.values()
    assert not version.library._compiled_object
    assert all(each.library._compiled_object for each in outer.overloads.values())
    # The user's own Numba code is compiled as usual, and may call what was compiled for ours.
    assert numba.njit(lambda x: quadruple(x))(5) == 20


def test_only_the_learners_have_compiled_code():
    """Importing logs, reporting and comparing must never wait for the compiler."""
    root = Path(*ctpsrl.__path__)
    users = {
        file.relative_to(root).parts[0]
        for file in root.rglob("*.py")
        if re.search(r"^@compiled|^(import|from) numba", file.read_text("utf-8"), re.MULTILINE)
    }
    assert users == {"jit", "learners"}
