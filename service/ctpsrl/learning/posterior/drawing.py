"""A model drawn from the posterior: first what the prior leaves open, then each Dirichlet."""

from typing import NamedTuple

import numpy as np

from ctpsrl.compiling import Flags, Floats, Records, subroutine
from ctpsrl.learning.posterior.model import Model
from ctpsrl.learning.posterior.sampler import truncated_dirichlet
from ctpsrl.learning.posterior.statistics import Entry, Pair, Posterior
from ctpsrl.learning.posterior.unlisted import split_mass
from ctpsrl.learning.prior import dispersion, doubt, hyperprior, sharpening
from ctpsrl.learning.prior.dirichlet import Prior, pair_prior, prior_weight

# A difference of counts below this share of them is rounding, and stands for no outcome.
_ROUNDING = 1e-9


class Weighting(NamedTuple):
    """The terms of w_y = sharpness (alpha_y + scale n_y). `scale` is 1 / dispersion."""

    prior: Prior
    scale: float
    sharpness: float


@subroutine
def draw_model(
    generator: np.random.Generator,
    posterior: Posterior,
    first: int,
    doubted: Flags,
    sharpness: float,
    model: Model,
) -> None:
    """Fills `model` with the pairs of `len(doubted)` observations, from `first`."""
    settings, strengths = posterior.settings, posterior.hyperprior
    component = hyperprior.draw_component(generator, strengths.log_posterior)
    model.starts[0] = 0
    for o in range(len(doubted)):
        begin, is_doubted = (first + o) * settings.actions, doubted[o]
        pairs = posterior.pairs[begin : begin + settings.actions]
        draws_dispersion = settings.learns_dispersion and not is_doubted
        shared = dispersion.Estimate(0.0, 0.0)
        if draws_dispersion:
            shared = dispersion.estimate_from_live(pairs, posterior.entries)
        for a in range(settings.actions):
            pair = pairs[a]
            entries = posterior.entries[pair.start : pair.stop]
            uses_logs = doubt.uses_logs(pair, is_doubted)
            level, scale, factor = 0.0, 1.0, 1.0
            if uses_logs and hyperprior.applies(strengths, pair):
                level = hyperprior.draw_level(generator, strengths, component, begin + a)
            if draws_dispersion:
                scale = 1 / dispersion.draw(generator, pair, entries, shared)
            prior = pair_prior(settings, pair, level, scale, uses_logs)
            if not is_doubted:
                factor = sharpening.draw_factor(generator, sharpness, prior, pair)
            weighting, i = Weighting(prior, scale, factor), o * settings.actions + a
            _draw_pair(generator, pair, entries, settings.outcomes, weighting, model, i)


@subroutine
def _draw_pair(
    generator: np.random.Generator,
    pair: Pair,
    entries: Records[Entry],
    outcomes: int,
    weighting: Weighting,
    model: Model,
    i: int,
) -> None:
    """p ~ Dirichlet(w) given p >= lower, as the model's i-th pair.

    The unlisted outcomes are drawn as two parts. What the other actions lend is shared out in
    proportion to their counts, and what any outcome has is shared out by `split_mass`.
    """
    listed, start = len(entries), model.starts[i]
    parts, end = listed + 2, start + listed
    weight, lower, drawn = (
        model.scratch[0, :parts],
        model.scratch[1, :parts],
        model.scratch[2, :parts],
    )
    lent = _fill_weights(pair, entries, outcomes, weighting, weight, lower)
    truncated_dirichlet(generator, weight, lower, drawn)

    pooled_weight = model.pooled_weights[i] = drawn[listed] / lent if lent else 0.0
    for k in range(listed):
        entry = entries[k]
        model.outcomes[start + k] = entry.outcome
        # The pooled counts cover the listed outcomes too, so take that part back.
        model.masses[start + k] = drawn[k] - pooled_weight * (
            entry.other_actions + entry.confounded
        )
    if drawn[listed + 1] > 0:
        end += split_mass(
            generator,
            drawn[listed + 1],
            weighting.prior.base,
            outcomes - listed,
            model.outcomes[start:end],
            model.outcomes[end:],
            model.masses[end:],
        )
    model.starts[i + 1] = end


@subroutine
def _fill_weights(
    pair: Pair,
    entries: Records[Entry],
    outcomes: int,
    weighting: Weighting,
    weight: Floats,
    lower: Floats,
) -> float:
    """Fills the (listed + 2,) w and bounds. Returns the other actions' count of the unlisted."""
    prior, scale, sharpness = weighting
    listed, lent = len(entries), pair.other_actions
    for k in range(listed):
        entry = entries[k]
        count = entry.live + entry.unconfounded * prior.uses_logs
        weight[k] = sharpness * (prior_weight(prior, entry) + scale * count)
        lower[k] = entry.lower * prior.uses_logs
        lent -= entry.other_actions
    if listed == outcomes or lent <= _ROUNDING * pair.other_actions:
        lent = 0.0
    weight[listed] = sharpness * prior.other_actions * lent
    weight[listed + 1] = sharpness * prior.base * (outcomes - listed)
    lower[listed] = lower[listed + 1] = 0.0
    return lent
