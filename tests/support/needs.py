import os
import shutil
import sys
from pathlib import Path

import pytest


def require(found, why):
    """Returns `found`. Without it, a test skips on a developer's machine and fails in CI."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(why)
    return found


def program(name):
    """From the PATH, or else from where `.ci/run` puts what it installs."""
    places = [os.environ["PATH"], "/usr/sbin", str(Path(sys.prefix, "tools", "bin"))]
    return require(
        shutil.which(name, path=os.pathsep.join(places)), f"{name} is missing: see .ci/run."
    )
