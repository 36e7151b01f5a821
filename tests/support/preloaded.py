"""What `forking` loads once."""

import pytest  # noqa: F401  Each child runs the main module's imports again.

import ctpsrl.cli
import ctpsrl.server  # noqa: F401
from ctpsrl.learning import warm_up

warm_up()
