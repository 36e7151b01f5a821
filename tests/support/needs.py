import os

import pytest


def require(found, why):
    """Returns `found`. Without it, a test skips on a developer's machine and fails in CI."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(why)
    return found
