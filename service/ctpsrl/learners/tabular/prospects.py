"""Work out what testing each pair would cost, and what its live outcomes say about its logs.

`ctpsrl.learners.doubt` chooses the tests from these `Prospects`. Values are net of costs, and are
multiplied by the goal's sign here, so greater is always better.
"""

import math

import numpy as np

from ctpsrl.jit import Flags, Floats, Handle, Integers, Records, compiled, records, subroutine
from ctpsrl.learners.base import Prospect, Prospects
from ctpsrl.learners.tabular.masks import MaskArrays
from ctpsrl.learners.tabular.planner import DrawnPlan
from ctpsrl.learners.tabular.posterior.model import Model, add_expectations
from ctpsrl.learners.tabular.posterior.statistics import Pair, Pooled, Posterior

_PROSPECT = np.asarray(records(Prospect, 0)).dtype
# A ratio can be infinite. Beyond this one, a follow-up already takes all the episodes it may.
_MAX_LOG_RATIO = 10.0
# An episode tests one of its most visited observations, since it would rarely reach the others.
_MOST_OBSERVATIONS = 64
_NO_VISITS = 1e-6


@subroutine
def _ratio(pair: Pair) -> float:
    return math.exp(min(pair.log_ratio, _MAX_LOG_RATIO))


@compiled
def total_surprise(handle: Handle[Posterior], first: int, stop: int, horizon: int) -> float:
    """Sum max(L^2 - 1, 0) over these observations' pairs, where L is the guard's ratio.

    Among thousands of pairs, some always look surprising. So each observation is weighted by a
    generous estimate of the chance that an episode visits it, from its share of the live outcomes.
    """
    pairs, actions = handle.value.pairs, handle.value.settings.actions
    surprise, whole = 0.0, 0.0
    for pair in pairs[first * actions : stop * actions]:
        whole += pair.live
    for o in range(first, stop):
        own, visits = 0.0, 0.0
        for pair in pairs[o * actions : (o + 1) * actions]:
            visits += pair.live
            if pair.log_ratio > 0:
                own += _ratio(pair) ** 2 - 1
        if own > 0:
            surprise += own * min(horizon * (visits / whole + 1 / (stop - first)), 1.0)
    return surprise


@subroutine
def _fixed_mass(posterior: Posterior, index: int) -> float:
    pair, mass = posterior.pairs[index], 0.0
    for entry in posterior.entries[pair.start : pair.start if pair.is_released else pair.stop]:
        mass += entry.lower
    return mass


@subroutine
def _live_mean(
    posterior: Posterior, index: int, values: Floats, cost: float, otherwise: float
) -> float:
    pair, total = posterior.pairs[index], 0.0
    for entry in posterior.entries[pair.start : pair.stop]:
        total += entry.live * values[entry.outcome]
    return total / pair.live - cost if pair.live > 0 else otherwise


@compiled
def of_single_step(
    rewards: Handle[Posterior],
    values: Floats,
    costs: Floats,
    observation: int,
    q: Floats,
    served: int,
    allowed: Flags,
) -> Records[Prospect]:
    """Return one observation's prospects at horizon 1, given its drawn values `q`."""
    posterior, first = rewards.value, observation * len(q)
    pairs: Records[Prospect] = np.zeros(len(q), _PROSPECT)
    served_live = _live_mean(posterior, first + served, values, costs[served], q[served])
    served_surprise = max(_ratio(posterior.pairs[first + served]) - 1, 0.0)
    for a in range(len(q)):
        each, pair = pairs[a], posterior.pairs[first + a]
        each.passed, each.cost = allowed[a] and a != served, max(q[served] - q[a], 0.0)
        each.shortfall = q[served] - _live_mean(posterior, first + a, values, costs[a], q[a])
        each.rows, each.fixed, each.ratio = (
            pair.live,
            _fixed_mass(posterior, first + a),
            _ratio(pair),
        )
        each.displaces = served_surprise if q[a] > served_live else 0.0
    return pairs


def of_episode(
    rewards: Handle[Posterior],
    transitions: Handle[Posterior],
    values: Floats,
    costs: Floats,
    sign: int,
    plan: DrawnPlan,
    masks: MaskArrays,
    starts: Floats,
) -> Prospects:
    """Return the prospects along a plan, from the probabilities of the first observation."""
    visits = np.zeros((len(plan.rankings), len(starts) + 1))
    visits[0, :-1] = starts
    _forward(plan, transitions, masks, visits)
    visits = np.maximum(visits[:, :-1], 0.0)
    expected = visits.sum(axis=0)
    observations = (-expected).argsort(kind="stable")[:_MOST_OBSERVATIONS]
    observations = np.sort(observations[expected[observations] > _NO_VISITS])
    pairs, variances = _backward(
        rewards,
        transitions,
        sign * values,
        costs,
        sign,
        plan,
        masks,
        visits,
        expected,
        observations,
    )
    return Prospects(observations, visits[:, observations], pairs, variances)


@subroutine
def _shares(ranking: Integers, masks: MaskArrays, o: int, served: Floats, passed: Floats) -> None:
    """Fill in the probability that each action is `served`, and that it is allowed but `passed`."""
    first, stop = masks.starts[o], masks.starts[o + 1]
    for a in range(len(ranking)):
        served[a] = first == stop and a == ranking[0]
        passed[a] = first == stop and a != ranking[0]
    for mask in range(first, stop):
        shares = served
        for a in ranking:
            if masks.allowed[mask, a]:
                shares[a] += masks.shares[mask]
                shares = passed


@compiled
def _forward(
    plan: DrawnPlan, transitions: Handle[Posterior], masks: MaskArrays, visits: Floats
) -> None:
    """Fill in the probability of each later (step, observation), in the plan's own model."""
    steps, observations, actions = plan.rankings.shape
    model, pooled = plan.transitions, transitions.value.pooled
    served, passed = np.empty(actions), np.empty(actions)
    for step in range(steps - 1):
        for o in range(observations):
            if visits[step, o] > _NO_VISITS:
                _shares(plan.rankings[step, o], masks, o, served, passed)
                for a in range(actions):
                    if served[a] > 0:
                        _spread(
                            model,
                            pooled,
                            o,
                            o * actions + a,
                            served[a] * visits[step, o],
                            visits[step + 1],
                        )


@subroutine
def _spread(model: Model, pooled: Pooled, o: int, index: int, mass: float, out: Floats) -> None:
    """Add `mass` times a pair's drawn transition probabilities to `out`."""
    for k in range(model.starts[index], model.starts[index + 1]):
        out[model.outcomes[k]] += mass * model.masses[k]
    for k in range(pooled.starts[o], pooled.starts[o + 1]):
        out[pooled.outcomes[k]] += mass * model.pooled_weights[index] * pooled.counts[k]


@compiled
def _backward(
    reward_table: Handle[Posterior],
    transition_table: Handle[Posterior],
    merits: Floats,
    costs: Floats,
    sign: int,
    plan: DrawnPlan,
    masks: MaskArrays,
    visits: Floats,
    expected: Floats,
    chosen: Integers,
) -> tuple[Records[Prospect], Floats]:
    """Return the `chosen` observations' prospects and variances, averaged over their visits.

    A good surprise may lie some steps beyond the pair that leads to it. So `hope` is the value of
    an observation by its live outcomes if those are surprisingly good, `lift` is then their ratio,
    and both are passed back through the live transitions.
    """
    rewards, transitions = reward_table.value, transition_table.value
    steps, observations, actions = plan.rankings.shape
    pairs: Records[Prospect] = np.zeros(len(chosen) * actions, _PROSPECT)
    # Array expressions and assignments to slices would take longer to compile than all the rest.
    variances, rows = np.zeros(len(chosen)), np.empty(observations, np.int64)
    for o in range(observations):
        rows[o] = -1
    for row in range(len(chosen)):
        rows[chosen[row]] = row
    by_action, by_outcome = np.zeros((5, actions)), np.zeros((6, observations + 1))
    served, passed, live = by_action[0], by_action[1], by_action[2]
    ratios, lifts = by_action[3], by_action[4]
    hope, lift, later = by_outcome[0], by_outcome[1], by_outcome[2]
    later_squared, later_hope, later_lift = by_outcome[3], by_outcome[4], by_outcome[5]
    for y in range(observations + 1):
        lift[y] = 1.0
    for step in range(steps - 1, -1, -1):
        for y in range(observations + 1):
            later[y], later_hope[y], later_lift[y] = (
                sign * plan.values[step + 1, y],
                hope[y],
                lift[y],
            )
            later_squared[y] = later[y] ** 2
        ahead, squares = np.zeros((observations, actions)), np.zeros((observations, actions))
        if step < steps - 1:
            add_expectations(plan.transitions, transitions.pooled, 0, later, ahead)
            add_expectations(plan.transitions, transitions.pooled, 0, later_squared, squares)
        for o in range(observations):
            _shares(plan.rankings[step, o], masks, o, served, passed)
            value, served_live, served_ratio, served_lift = (
                sign * plan.values[step, o],
                0.0,
                0.0,
                0.0,
            )
            for a in range(actions):
                i = o * actions + a
                live[a] = _live_mean(rewards, i, merits, costs[a], sign * plan.rewards[o, a])
                live[a] += _live_mean(transitions, i, later_hope, 0.0, ahead[o, a])
                ratios[a] = _greater_ratio(rewards.pairs[i], transitions.pairs[i])
                lifts[a] = _live_mean(transitions, i, later_lift, 0.0, 1.0)
                served_live += served[a] * live[a]
                served_ratio += served[a] * ratios[a]
                served_lift += served[a] * lifts[a]
            lift[o] = max(served_ratio, served_lift, 1.0) if served_live > value else 1.0
            hope[o] = served_live if lift[o] > 1 + _NO_VISITS else value
            for a in range(actions if rows[o] >= 0 else 0):
                share, each = visits[step, o] / expected[o], pairs[rows[o] * actions + a]
                variances[rows[o]] += share * served[a] * max(squares[o, a] - ahead[o, a] ** 2, 0.0)
                weight, q = share * passed[a], sign * plan.rewards[o, a] + ahead[o, a]
                gained = lifts[a] / served_lift
                each.passed += weight
                each.cost += weight * max(value - q, 0.0)
                each.shortfall += weight * (hope[o] - live[a])
                each.ratio += weight * (
                    max(ratios[a], gained) if gained > 1 + _NO_VISITS else ratios[a]
                )
                each.displaces += weight * max(served_ratio - 1, 0.0) * (q > served_live)
    for index in range(len(pairs)):
        each, i = pairs[index], chosen[index // actions] * actions + index % actions
        each.rows = rewards.pairs[i].live
        each.fixed = max(_fixed_mass(rewards, i), _fixed_mass(transitions, i))
        if each.passed > 0:
            each.cost, each.shortfall = each.cost / each.passed, each.shortfall / each.passed
            each.ratio, each.displaces = each.ratio / each.passed, each.displaces / each.passed
    return pairs, variances


@subroutine
def _greater_ratio(one: Pair, other: Pair) -> float:
    """Return the greater of a pair's ratios in the two tables, among those under test."""
    if one.log_ratio == 0 or other.log_ratio == 0:
        return _ratio(one) * _ratio(other)
    return max(_ratio(one), _ratio(other))
