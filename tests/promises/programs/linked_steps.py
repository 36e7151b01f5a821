"""Leave steps in every state at a service's URL, on two labels of which both are divided."""

import sys

from ctpsrl_client import Client
from tests.promises.programs.scenarios import LABELS, Segments, choice

YOUNG, OLD = {"age": 20}, {"age": 70}


class TwoLabels(Segments):
    logged_episodes = 1000

    def context(self, random):
        return super().context(random) | {"observation": choice(random, LABELS)}


def main(problem):
    problem.put(**TwoLabels().declaration() | {"observations": LABELS})
    TwoLabels().upload(problem)
    agent = problem.agent("live")
    agent.put(default_action="coupon")

    def decide(episode, step, label, features):
        request = {"episode": episode, "step": step, "features": features, "allowed": ["coupon"]}
        agent.decide(LABELS[label], **request)

    def record(episode, label, **more):
        outcome = {"episode": episode, "step": 0, "reward": 1, "next_observation": LABELS[label]}
        agent.record([outcome | more])

    decide("waited", 0, 0, OLD)
    record("waited", 1)
    decide("late", 0, 1, YOUNG)
    decide("late", 1, 0, OLD)
    record("late", 0)
    decide("waited", 1, 1, OLD)
    decide("waits", 0, 0, YOUNG)
    record("waits", 1)
    agent.put(traffic=0)
    decide("control", 0, 1, OLD)
    record("control", 1, next_features=YOUNG)
    assert len({each["segment"] for each in agent.decisions()}) >= 4
    agent.save("agent")
    collapse(problem.agent("changed"))


def collapse(agent):
    """Pay for a coupon until the last batches, at one segment."""
    agent.put(datasets=[])
    request = {"observation": "new", "step": 0, "features": YOUNG, "allowed": ["coupon"]}
    for batch in range(10):
        served = agent.decide_batch([request] * 40)
        rewards = [int(batch < 6 and number % 5 > 0) for number in range(40)]
        ends = ({"episode": each["episode"], "step": 0, "terminated": True} for each in served)
        agent.record([end | {"reward": r} for end, r in zip(ends, rewards, strict=True)])
    assert agent.get()["changes"]
    agent.save("changed")


if __name__ == "__main__":
    with Client(sys.argv[1], timeout=600) as client:
        main(client.problem("p"))
    print("null")
