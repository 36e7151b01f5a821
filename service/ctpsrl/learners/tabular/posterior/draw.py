"""Draw a model from the posterior: first the prior's parameters, then each pair's Dirichlet."""

from typing import NamedTuple

import numpy as np

from ctpsrl.inference.counts import Table
from ctpsrl.jit import Floats, Records, subroutine
from ctpsrl.learners.tabular.posterior import mixture
from ctpsrl.learners.tabular.posterior.model import Model, add_expectations
from ctpsrl.learners.tabular.posterior.sampler import truncated_dirichlet
from ctpsrl.learners.tabular.posterior.statistics import Entry, Pair, Posterior
from ctpsrl.learners.tabular.posterior.unlisted import split_mass
from ctpsrl.learners.tabular.prior import dispersion, exploration, hyperprior, pooling
from ctpsrl.learners.tabular.prior.dirichlet import Prior, pair_prior, prior_weight
from ctpsrl.learners.tabular.prior.dispersion import Sample

# A difference of counts below this share of them is rounding error.
_ROUNDING = 1e-9


class Weighting(NamedTuple):
    """The terms of w_y = sharpness (alpha_y + scale n_y). `scale` is 1 / dispersion."""

    prior: Prior
    scale: float
    sharpness: float


@subroutine
def draw_mean_rewards(
    generator: np.random.Generator,
    posterior: Posterior,
    first: int,
    is_served: bool,
    values: Floats,
    model: Model,
    means: Floats,
) -> None:
    """Draw mean rewards into the zeroed `means` (observations, actions). `model` is a buffer."""
    draw_model(generator, posterior, first, len(means), is_served, model)
    add_expectations(model, posterior.pooled, first, values, means)
    settings, low, span = posterior.settings, values[0], values[-1] - values[0]
    for o in range(len(means) if span > 0 else 0):
        adjustments, visits = model.adjustments[o * settings.actions :], 0.0
        for a in range(settings.actions):
            visits += adjustments[a].rows
        for a in range(settings.actions):
            each, pair = adjustments[a], posterior.pairs[(first + o) * settings.actions + a]
            if each.kept < 1 or each.weight > 0:
                position = each.kept * (means[o, a] - low) / span + each.added
                position = exploration.add_optimism(position, settings.optimism, each, visits)
                stop = pair.start if pair.is_released else pair.stop
                entries = posterior.entries[pair.start : stop]
                means[o, a] = low + span * mixture.within_bounds(position, entries, values)


@subroutine
def draw_model(
    generator: np.random.Generator,
    posterior: Posterior,
    first: int,
    observations: int,
    is_served: bool,
    model: Model,
) -> None:
    """Draw the pairs of this many `observations`, starting at `first`, into `model`.

    Unless `is_served` is set, the draw is from the plain posterior, without sharpening.
    """
    settings, strengths, pools = posterior.settings, posterior.hyperprior, posterior.pooling
    component = hyperprior.draw_component(generator, strengths.log_posterior)
    pool_component = hyperprior.draw_component(generator, pools.hyperprior.log_posterior)
    model.starts[0] = 0
    for o in range(observations):
        begin = (first + o) * settings.actions
        pairs = posterior.pairs[begin : begin + settings.actions]
        shared = dispersion.Estimate(0.0, 0.0)
        if settings.learns_dispersion:
            shared = dispersion.estimate_from_live(pairs, posterior.entries)
        for a in range(settings.actions):
            pair, i = pairs[a], o * settings.actions + a
            entries = posterior.entries[pair.start : pair.stop]
            uses_logs = not pair.is_released
            strength, scale, factor = 0.0, 1.0, 1.0
            own = lent = Sample(0.0, 0.0, 0.0)
            has_confounded = hyperprior.applies(strengths, pair)
            if uses_logs and (has_confounded or pools.lends_confounded):
                level = hyperprior.draw_level(generator, strengths, component, begin + a)
                strength = strengths.levels[level]
            if settings.table == Table.REWARDS.value:
                own = pooling.sample_of(pools, pair, entries, uses_logs)
            if pooling.is_on(pools):
                level = hyperprior.draw_level(generator, pools.hyperprior, pool_component, a)
                lent = pooling.lent(pools, level, a, own, uses_logs)
                if strength > 0 and not has_confounded:
                    lent = pooling.with_confounded(pools, level, a, own, lent, strength)
            if settings.learns_dispersion:
                scale = 1 / dispersion.draw(generator, pair, entries, shared, lent, uses_logs)
            prior = pair_prior(settings, pair, strength, scale, uses_logs)
            if is_served:
                evidence = pair.live + lent.rows
                factor = exploration.draw_sharpness(generator, settings.sharpness, prior, evidence)
            weighting = Weighting(prior, scale, factor)
            weight = _draw_pair(generator, pair, entries, settings.outcomes, weighting, model, i)
            mix = mixture.with_lent(generator, weight, factor * scale, lent, settings.outcomes)
            if settings.learns_dispersion:
                seen = own.rows + lent.rows + (strength > 0) * pair.confounded
                mix = mixture.with_unseen(generator, mix, seen, is_served)
            adjustment = model.adjustments[i]
            adjustment.kept, adjustment.added = mix
            adjustment.rows, adjustment.weight = own.rows + lent.rows, 0.0
            if factor != 1 and settings.optimism:
                weight = weight / factor + scale * lent.rows
                adjustment.weight = exploration.effective_weight(
                    weight, own, lent, settings.outcomes
                )


@subroutine
def _draw_pair(
    generator: np.random.Generator,
    pair: Pair,
    entries: Records[Entry],
    outcomes: int,
    weighting: Weighting,
    model: Model,
    i: int,
) -> float:
    """Draw p ~ Dirichlet(w) given p >= lower as the model's i-th pair, and return sum(w).

    The unlisted outcomes are drawn as two groups. The mass borrowed from other actions is split in
    proportion to their counts, and the mass of the base weights is split by `split_mass`.
    """
    listed, start = len(entries), model.starts[i]
    parts, end = listed + 2, start + listed
    scratch = model.scratch
    weight, lower, drawn = scratch[0, :parts], scratch[1, :parts], scratch[2, :parts]
    lent = _fill_weights(pair, entries, outcomes, weighting, weight, lower)
    truncated_dirichlet(generator, weight, lower, drawn)

    pooled_weight = model.pooled_weights[i] = drawn[listed] / lent if lent else 0.0
    for k in range(listed):
        entry = entries[k]
        model.outcomes[start + k] = entry.outcome
        # The pooled counts include the listed outcomes too, so subtract that part.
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
    model.starts[i + 1], whole = end, 0.0
    for each in weight:
        whole += each
    return whole


@subroutine
def _fill_weights(
    pair: Pair,
    entries: Records[Entry],
    outcomes: int,
    weighting: Weighting,
    weight: Floats,
    lower: Floats,
) -> float:
    """Fill `weight` and `lower`, and return the other actions' count of the unlisted outcomes."""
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
