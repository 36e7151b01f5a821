"""Time a new user's first steps, before Numba has cached anything.

Run these beside a release: `python -m benchmarks.against_release cold demo`.
"""

from pathlib import Path

import ctpsrl

# The checkout of whichever version this process imports.
SOURCE = Path(ctpsrl.__file__).parents[2]
