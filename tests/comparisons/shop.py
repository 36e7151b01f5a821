"""A shop whose customers respond to a coupon in a known way."""

import numpy as np
import pandas as pd
import pytest

import ctpsrl
from ctpsrl_client import RefusedError

DECLARATION = {
    "actions": ["none", "coupon"],
    "reward": {"values": [0, 1]},
    "features": {"history": "number", "channel": "category"},
}
BIG_SPENDERS = {"rules": [{"when": "history >= 350", "action": "coupon"}], "otherwise": "none"}
PICKS = {"candidate": "model_pick"}


def customers(seed, size, bias=0.0):
    """`mood` is no feature, but the team's model knows it. With `bias`, so did the staff."""
    rng = np.random.default_rng(seed)
    history, mood = rng.uniform(0, 700, size).round(2), rng.integers(2, size=size)
    base, effect = 0.2 + 0.2 * mood, 0.25 * (history >= 350) + 0.2 * mood - 0.1
    treated = rng.random(size) < 0.5 + bias * (2 * mood - 1)
    return pd.DataFrame(
        {
            "history": history,
            "channel": rng.choice(["Web", "Phone", "In store"], size),
            "action": np.where(treated, "coupon", "none"),
            "reward": (rng.random(size) < base + effect * treated) * 1,
            "model_pick": np.where(mood, "coupon", "none"),
            "effect": effect,
        }
    )


def store(problem, log, dataset="test", confounded=False, **options):
    receipt = problem.upload(log.drop(columns="effect"), dataset=dataset, **options)
    problem.put_dataset(dataset, confounded=confounded)
    return receipt


def shop(log, confounded=False, columns=PICKS, **declared):
    problem = ctpsrl.Problem(**DECLARATION | declared)
    store(problem, log, confounded=confounded, columns=columns)
    return problem


def big_spenders(table):
    return np.where(table["history"] >= 350, "coupon", "none")


def figures(found):
    return pytest.approx([found[key] for key in ("lower", "upper", "estimate")], abs=1e-9)


def ends(found):
    return [found[key] for key in ("lower", "upper", "estimate")]


def codes(found, field="causes"):
    return [each["code"] for each in found[field]]


def refusal(problem, policy, against="none", **options):
    with pytest.raises(RefusedError) as caught:
        problem.compare(policy, against, **options)
    return caught.value.code, caught.value.detail
