"""Adjusted comparisons on every storage."""

import pytest

from ctpsrl_client import RefusedError
from tests.estimates.support import FEATURES, assert_near, logged, study


@pytest.fixture
def problem(declare):
    features = dict.fromkeys(FEATURES, "number")
    fields = {"actions": ["old", "new", "unused"], "reward": {"min": -10, "max": 10}}
    return declare(observations=["all"], features=features, **fields)


def test_the_estimate_follows_the_logs(problem):
    log = study(0, 600).assign(unit=lambda log: log.index.astype(str))
    problem.upload(logged(log), dataset="staff")
    found = problem.compare("new", "old", among={"action": "new"}, gamma=1)
    assert_near(found, log.loc[log["action"] == "new", "gain"].mean())
    assert (found["overlap"]["share"], len(found["balance"])) == (1, 3)

    problem.erase(units=log["unit"][:300].tolist())
    found = problem.compare("new", "old", gamma=1)
    assert_near(found, 0.5)
    assert "300 of 'staff' are left out" in found["causes"][0]["text"]
    for among in ("some", {"action": "other"}, {"action": "unused"}, {"dataset": "staff"}):
        with pytest.raises(RefusedError):
            problem.compare("new", "old", among=among)
