"""A shop whose coupon helps only some customers, so that its policies use every column."""

from functools import cache

import numpy as np
import pandas as pd

import ctpsrl

ACTIONS = ["none", "=coupon"]
DECLARATION = {
    "observations": ["new", "regular", "staff"],
    "actions": ACTIONS,
    "reward": {"values": [0, 1]},
    "features": {"Total Spend": "number", "channel": "category", "member": "number"},
    "available": {"staff": ["none"]},
    "costs": {"=coupon": 0.05},
}
LIMIT = {"actions": ["=coupon"], "share": 0.2}


def customers(rows, seed=0):
    random = np.random.default_rng(seed)
    spend = np.round(random.uniform(-20, 200, rows), 2)
    return pd.DataFrame(
        {
            "id": [f"{k:06d}" for k in range(rows)],
            "Segment": random.choice(DECLARATION["observations"], rows, p=[0.45, 0.45, 0.1]),
            "Total Spend": np.where(random.random(rows) < 0.05, np.nan, spend),
            "channel": random.choice(["web", "café", "phone", None], rows, p=[0.3, 0.3, 0.3, 0.1]),
            "member": random.random(rows) < 0.7,
        }
    )


def log(rows=1500, seed=0):
    cases, random = customers(rows, seed), np.random.default_rng([seed, 1])
    treated = (random.random(rows) < 0.5) & (cases["Segment"] != "staff")
    responds = (cases["Total Spend"] > 60) & (cases["channel"] != "café") & cases["member"]
    chance = np.where(treated, np.where(responds, 0.95, 0.05), 0.3)
    return cases.assign(action=np.array(ACTIONS)[treated * 1], reward=random.random(rows) < chance)


def with_log(problem):
    problem.upload(log().drop(columns="id"), dataset="test", columns={"observation": "Segment"})
    problem.put_dataset("test", confounded=False)
    return problem


@cache
def fitted():
    """A problem with the policies `rules` and `model`, which tests must not change."""
    problem = with_log(ctpsrl.Problem(**DECLARATION))
    for form in ("rules", "model"):
        problem.policy(form).put(form=form, limit=LIMIT)
    return problem
