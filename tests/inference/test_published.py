"""Bounds that others have published, through a real service. Each trial arm is a dataset."""

import pytest

from ctpsrl_client import Client

CELLS = [("untreated", 0), ("untreated", 1), ("treated", 0), ("treated", 1)]


@pytest.fixture
def bounds_of(server, name):
    def bounds(**arms):
        with Client(server.url) as client:
            problem = client.problem(name)
            problem.put(actions=["untreated", "treated"], reward={"values": [0, 1]})
            for arm, counts in arms.items():
                lines = [
                    {"action": action, "reward": reward, "count": count}
                    for (action, reward), count in zip(CELLS, counts, strict=True)
                    if count
                ]
                problem.upload(lines, dataset=arm)
            rewards = [item["reward"] for item in problem.bounds(confidence=0)["items"]]
        return [(reward["lower"], reward["upper"]) for reward in rewards]

    return bounds


def test_vitamin_a(bounds_of):
    """Counts from Sommer et al. (1986); bounds as the R package bpbounds prints them."""
    untreated, treated = bounds_of(control=(74, 11514, 0, 0), offered=(34, 2385, 12, 9663))
    assert untreated == pytest.approx((0.9936141, 0.9936141), abs=1e-7)
    assert treated == pytest.approx((0.7989912, 0.9990078), abs=1e-7)


def test_cholestyramine(bounds_of):
    """Counts from Efron and Feldman (1991), as Balke and Pearl tabulate them. The bounds are in
    chapter 8 of Pearl's "Causality", which adds up rounded figures."""
    untreated, treated = bounds_of(control=(158, 14, 0, 0), offered=(52, 12, 23, 78))
    effect = treated[0] - untreated[1], treated[1] - untreated[0]
    assert effect == pytest.approx((0.392, 0.780), abs=0.001)
