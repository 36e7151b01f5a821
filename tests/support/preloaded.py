"""What `forking` loads once."""

import pytest  # noqa: F401  Each child runs the main module's imports again.

from ctpsrl.agent import feature_model
from ctpsrl.learners import tabular

tabular.warm_up()
feature_model.warm_up()
