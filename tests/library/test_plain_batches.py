"""The short cuts for plain requests give exactly what the general rules give."""

import random
from dataclasses import fields

import pytest
from pydantic import ValidationError

import ctpsrl
from ctpsrl.agent import plain_batches, transitions
from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.domain.live_requests import DecisionIn, TransitionIn
from ctpsrl.interfaces.python.validation import live_validator
from ctpsrl_client import RejectedError

SHOP = {
    "observations": ["new", "old"],
    "actions": ["none", "coupon", "gift"],
    "reward": {"min": 0, "max": 2},
    "metrics": {"left": {"min": 0, "max": 1, "goal": "min"}},
}
CHANGES = [
    {},
    {"traffic": 0.5, "default_action": "none"},
    {"traffic": 0},
    {"default_action": "gift"},
    {"halt_on_harm": True, "default_action": "none", "guardrails": {"left": 0}},
    {"min_probability": 0.2},
    {"retired": ["coupon"]},
    {"uses_baseline": True},
    {"mode": "safe"},
    {"limit": {"actions": ["coupon", "gift"], "share": 0.1}},
    {"doubt": 0.5},
    {"clip_rewards": True},
    {"unknown_observations": "add"},
    {"costs": {"coupon": 0.1}},
    {"available": {"new": ["none", "gift"]}},
]
# These affect only the draws or later upkeep, or need a service's clock.
WITHOUT_RULES = {
    *("datasets", "confidence", "prior", "guard", "seed", "max_staleness", "adaptive_doubt"),
    *("baseline_dataset", "half_life", "episode_timeout", "retention"),
    *("reward_window", "default_reward"),
}
OF_PROBLEM = "costs", "available"
ODD_REQUESTS = [
    {"unit": "ann"},
    {"baseline": "gift"},
    {"allowed": ["gift"]},
    {"episode": "e0-0"},
    {"observation": "other"},
    {"baseline": "none", "fallback": True},
]
ODD_OUTCOMES = [
    {"action": "gift"},
    {"event": "order"},
    {"reward": 3},
    {"reward": None, "metrics": {"left": 1}},
    {"correction": 1},
    {"step": 1},
]


def results_of(call, items):
    try:
        return call(items)
    except RejectedError as rejected:
        return rejected.results


def play(changes):
    problem = ctpsrl.Problem(**SHOP | {k: v for k, v in changes.items() if k in OF_PROBLEM})
    agent = problem.agent("a")
    agent.put(seed=1, **{k: v for k, v in changes.items() if k not in OF_PROBLEM})
    rng, results = random.Random(2), []
    for turn in range(2 * len(ODD_REQUESTS)):
        names = [f"e{turn}-{k}" for k in range(4)]
        requests = [{"episode": e, "observation": rng.choice(["new", "old"])} for e in names]
        if turn % 2:
            requests[2] |= ODD_REQUESTS[turn // 2]
        outcomes = [{"episode": rng.choice(names), "reward": rng.randrange(3)} for _ in range(6)]
        outcomes[turn % 2] |= ODD_OUTCOMES[turn // 2]
        results += results_of(agent.decide_batch, requests), results_of(agent.record, outcomes)
    log = [{k: v for k, v in each.items() if not k.endswith("_at")} for each in agent.decisions()]
    return results, [{**each, "corrections": None} for each in log], agent.get()["counts"]


@pytest.mark.parametrize("changes", CHANGES, ids=lambda each: "-".join(each) or "defaults")
def test_the_short_cuts_change_no_response_and_no_stored_decision(changes, monkeypatch):
    quick = play(changes)
    monkeypatch.setattr(plain_batches, "new_episodes", lambda *_: None)
    monkeypatch.setattr(
        plain_batches,
        "record",
        lambda journal, given, changes: [transitions.record(journal, t, changes) for t in given],
    )
    assert play(changes) == quick


def test_every_setting_is_known_to_be_compared_or_to_have_no_rule():
    compared = {name for each in CHANGES for name in each}
    assert {each.name for each in fields(AgentSettings)} <= compared | WITHOUT_RULES


@pytest.mark.parametrize("model", [DecisionIn, TransitionIn])
def test_the_quick_validator_agrees_with_the_model(model):
    values = None, True, 1, -1, 0.5, float("nan"), "a", " ", "", "a\nb", ["a"], {"a": 1}, "a" * 201
    validate = live_validator(model)
    for given in ({"episode": "e", k: v} for k in [*model.model_fields, "other"] for v in values):
        try:
            expected = dict(model.model_validate(given))
        except ValidationError:
            with pytest.raises(ValueError):  # noqa: PT011
                validate([given])
        else:
            [request] = validate([given])
            assert {name: getattr(request, name) for name in expected} == expected
