"""A small world with costly actions and episodes that can end early, and its exact values."""

import numpy as np
import pandas as pd

OBSERVATIONS, ACTIONS = ["new", "regular"], ["none", "coupon", "call"]
COSTS = {"coupon": 0.3, "call": 1.5}
# By observation and action. Net of its cost, the coupon is best only for new customers.
RATES = np.array([[0.2, 0.7, 0.8], [0.4, 0.5, 0.9]])
ENDS = np.array([[0.3, 0.1, 0.2], [0.1, 0.2, 0.4]])
REGULAR_NEXT = np.array([[0.2, 0.6, 0.5], [0.7, 0.8, 0.3]])
STAFF = np.array([[0.5, 0.3, 0.2], [0.2, 0.5, 0.3]])
RULE = np.array([[0.3, 0.6, 0.1], [0.6, 0.2, 0.2]])
TARGETED = {"new": "coupon", "regular": "none"}


def declaration(horizon, goal="max", **fields):
    labels = {"observations": OBSERVATIONS, "actions": ACTIONS}
    return {**labels, "reward": {"values": [0, 1]}, "horizon": horizon, "goal": goal} | fields


def shifts(goal):
    return np.array([COSTS.get(action, 0) for action in ACTIONS]) * (-1 if goal == "max" else 1)


def log_of(seed, episodes, horizon, policy=STAFF):
    rng, parts = np.random.default_rng(seed), []
    ids, at = np.arange(episodes), rng.integers(2, size=episodes)
    for step in range(horizon):
        draws = rng.random((4, len(ids)))
        action = (draws[0, :, None] > policy[at].cumsum(axis=1)[:, :-1]).sum(axis=1)
        ends = (draws[1] < ENDS[at, action]) | (step == horizon - 1)
        part = {"observation": np.array(OBSERVATIONS)[at], "action": np.array(ACTIONS)[action]}
        part["reward"] = (draws[2] < RATES[at, action]) * 1.0
        if horizon > 1:
            part |= {"episode": seed * 10**6 + ids, "step": step, "terminated": ends}
        parts.append(pd.DataFrame(part))
        ids, at = ids[~ends], ((draws[3] < REGULAR_NEXT[at, action]) * 1)[~ends]
    return pd.concat(parts, ignore_index=True)


def with_net_rewards(log, goal):
    by_action = dict(zip(ACTIONS, shifts(goal), strict=True))
    return log.assign(reward=log["reward"] + log["action"].map(by_action))


def shares_of(side):
    if isinstance(side, str):
        side = {"actions": dict.fromkeys(OBSERVATIONS, side)}
    if "dataset" in side:
        return {"staff": STAFF, "rule": RULE}[side["dataset"]]
    return np.eye(3)[[ACTIONS.index(side["actions"][each]) for each in OBSERVATIONS]]


def action_values(horizon, goal, shares=None):
    """Return the first step's net values, if `shares` or else the best actions follow."""
    later, best = np.zeros(2), np.max if goal == "max" else np.min
    for _ in range(horizon):
        onward = REGULAR_NEXT * later[1] + (1 - REGULAR_NEXT) * later[0]
        values = RATES + shifts(goal) + (1 - ENDS) * onward
        later = best(values, axis=1) if shares is None else (shares * values).sum(axis=1)
    return values


def values_of(side, horizon, goal):
    """Return a policy's net return from each observation."""
    return (shares_of(side) * action_values(horizon, goal, shares_of(side))).sum(axis=1)
