"""Thompson draws, most of them narrow and a little optimistic."""

import numpy as np

from ctpsrl.jit import Flags, Floats, Handle, compiled
from ctpsrl.learners.linear.posterior import PRIOR_SQUARES
from ctpsrl.learners.random_streams import Streams, begin_stream

NARROWING = 0.2
"""Most draws have this part of the posterior's deviation. With many weights, full draws explore
far more than pays."""
OPTIMISM = 0.6
"""Narrow draws add so many deviations of the action's own part, which aims what they explore."""
WIDE_SHARE = 0.05
"""The rest are full draws, so that an action that was unlucky at first is still tried."""


@compiled
def noises(moments: Floats, rho: float) -> tuple[float, Floats]:
    """sigma, and sigma_a for each action, from `reward_moments` and the factor's last entry.

    sigma_a is no less than the deviation of the action's own rewards, with one more of the widest
    kind. So an action that pays rarely and much is not judged by the noise of a steady one.
    """
    noise, wide = rho / np.sqrt(moments[0].sum() + 1), np.empty(moments.shape[1])
    for action in range(len(wide)):
        count, total, squares = moments[0, action], moments[1, action], moments[2, action]
        about_mean = max(squares - total**2 / count, 0) if count > 0 else 0.0
        wide[action] = max(np.sqrt((about_mean + PRIOR_SQUARES) / (count + 1)), noise)
    return noise, wide


@compiled
def draw(
    streams: Handle[Streams],
    seed: int,
    first: int,
    projection: tuple[Floats, Floats, Floats],
    noise: float,
    wide_noises: Floats,
) -> tuple[Floats, Flags]:
    """(n, actions) drawn mean rewards from what `project` gives, and which draws were wide.

    narrow:  mean + sigma (own (OPTIMISM + NARROWING e_a) + NARROWING loadings . e)
    wide:    mean + sigma_a own e_a + sigma loadings . e
    """
    means, own_deviations, loadings = projection
    n, actions, s = loadings.shape
    stream = streams.value
    values, is_wide, normals = np.empty((n, actions)), np.empty(n, np.bool_), np.empty(s)
    for item in range(n):
        begin_stream(stream, seed, first + item)
        is_wide[item] = stream.generator.random() < WIDE_SHARE
        for j in range(s):
            normals[j] = stream.generator.standard_normal()
        for action in range(actions):
            normal, shared = stream.generator.standard_normal(), 0.0
            for j in range(s):
                shared += loadings[item, action, j] * normals[j]
            own = own_deviations[item, action]
            if is_wide[item]:
                step = wide_noises[action] * own * normal + noise * shared
            else:
                step = noise * (own * (OPTIMISM + NARROWING * normal) + NARROWING * shared)
            values[item, action] = means[item, action] + step
    return values, is_wide
