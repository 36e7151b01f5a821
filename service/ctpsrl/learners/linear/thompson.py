"""Thompson sampling in which most draws are narrow and slightly optimistic.

With many weights, full posterior draws explore far more than pays off. So most draws are narrowed,
and add a bonus that directs their exploration to uncertain actions. A few stay wide, so that an
action with bad early outcomes is still tried.
"""

import numpy as np

from ctpsrl.jit import Flags, Floats, Handle, compiled
from ctpsrl.learners.linear.posterior import solve
from ctpsrl.learners.linear.prior import PRIOR_SQUARES
from ctpsrl.learners.linear.tuning import EPISODES, TUNING
from ctpsrl.learners.random_streams import Streams, begin_stream


@compiled
def noises(moments: Floats, rho: float) -> tuple[float, Floats]:
    """Return sigma and each action's sigma_a, from `reward_moments` and the factor's last entry.

    sigma_a is at least the standard deviation of the action's own rewards, with one extreme reward
    added. So an action with rare large rewards is not judged by the noise of a steady one.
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
    """Draw mean rewards (n, actions) from the result of `project`, and flag the wide draws.

    narrow:  mean + sigma (own (optimism + narrowing e_a) + narrowing loadings . e)
    wide:    mean + sigma_a own e_a + sigma loadings . e
    """
    means, own_deviations, loadings = projection
    n, actions, s = loadings.shape
    stream = streams.value
    values, is_wide, normals = np.empty((n, actions)), np.empty(n, np.bool_), np.empty(s)
    for item in range(n):
        begin_stream(stream, seed, first + item)
        is_wide[item] = stream.generator.random() < TUNING.wide_share
        for j in range(s):
            normals[j] = stream.generator.standard_normal()
        for action in range(actions):
            normal, shared = stream.generator.standard_normal(), 0.0
            for j in range(s):
                shared += loadings[item, action, j] * normals[j]
            own, narrowing = own_deviations[item, action], TUNING.narrowing
            if is_wide[item]:
                step = wide_noises[action] * own * normal + noise * shared
            else:
                step = noise * (own * (TUNING.optimism + narrowing * normal) + narrowing * shared)
            values[item, action] = means[item, action] + step
    return values, is_wide


@compiled
def draw_weights(
    streams: Handle[Streams],
    seed: int,
    number: int,
    factor: tuple[Floats, Floats],
    common: int,
    noise: float,
) -> Floats:
    """Draw the weights (actions, width) that an episode follows. Most draws are narrow."""
    stream, (own, shared) = streams.value, factor
    begin_stream(stream, seed, number)
    scale = noise if stream.generator.random() < EPISODES.wide_share else EPISODES.narrowing * noise
    normals = np.empty(own.shape[0] * own.shape[1] + len(shared))
    for j in range(len(normals)):
        normals[j] = scale * stream.generator.standard_normal()
    return solve(own, shared, common, normals)
