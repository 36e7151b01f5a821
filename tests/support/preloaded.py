"""What `forking` loads once."""

import pytest  # noqa: F401  Each child runs the main module's imports again.

import ctpsrl.cli
import ctpsrl.commands.importing
import ctpsrl.commands.report
import ctpsrl.learning.features.growing
import ctpsrl.server  # noqa: F401
from ctpsrl import learning
from ctpsrl.agent import fitted

learning.warm_up()
fitted.warm_up()
