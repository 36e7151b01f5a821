"""Run one stage of every scenario, and print the results by scenario.

    python -m tests.promises.programs.stages STAGE [URL] [--facts-only]

Agents are saved to, and loaded from, `SCENARIO.ctpsrl` in the current folder. `--facts-only` skips
the reports and comparisons, which are slow.
"""

import json
import sys
import time
from random import Random

from ctpsrl_client import Client
from tests.promises.programs import scenarios

FACTS_ONLY = "--facts-only"


class Trained(scenarios.Scenario):
    """An agent that ignores the logs, and has learned the best actions from live rewards."""

    def settings(self):
        return {"seed": 7, "datasets": []}

    def serve(self, agent):
        random = Random("training")
        for _ in range(20):
            decisions, is_best = self._decide(agent, random, 20)
            outcomes = zip(decisions, is_best, strict=True)
            agent.record([{"episode": each["episode"], "reward": int(r)} for each, r in outcomes])
            scenarios.wait_for_fit(agent)

    def analyse(self, problem, agent):
        _, is_best = self._decide(agent, Random("exam"), 100)
        return {"share of best actions": sum(is_best) / 100}

    def _decide(self, agent, random, count):
        contexts = [self.context(random) for _ in range(count)]
        decisions = agent.decide_batch(
            [each | {"episode": f"t{random.random()}", "step": 0} for each in contexts]
        )
        pairs = zip(decisions, contexts, strict=True)
        return decisions, [each["action"] == self.best_action(context) for each, context in pairs]


class TrainedWithFeatures(Trained, scenarios.Features):
    pass


class TrainedOnSegments(Trained, scenarios.Segments):
    """Two steps. The logs only give the segments, and then live rewards teach the actions."""

    horizon = 2
    later_episodes = 2

    def declaration(self):
        return super().declaration() | {"observations": ["guest", "new", "member"]}

    def begin(self, problem):
        return scenarios.Scenario.begin(self, problem)

    def serve(self, agent):
        random = Random("training")
        for _ in range(5):
            decisions, is_best = self._decide(agent, random, 60)
            outcomes = [
                {"episode": each["episode"], "step": 0, "reward": int(r), "terminated": True}
                for each, r in zip(decisions, is_best, strict=True)
            ]
            agent.record(outcomes)
            scenarios.wait_for_fit(agent)


class PastRetention(TrainedOnSegments):
    """Only the counts by segment remain of what the agent learned."""

    def serve(self, agent):
        super().serve(agent)
        if hasattr(agent, "forget_decisions"):
            agent.forget_decisions()
            return
        agent.put(retention=0.01)
        while agent.decisions():
            time.sleep(0.05)
        agent.put(retention=None)


class TaughtByLogs(TrainedOnSegments):
    """An agent that knows the best actions only from its logs."""

    def settings(self):
        return {"seed": 7}

    def serve(self, agent):
        pass


class SafeOnSegments(TaughtByLogs):
    def settings(self):
        return {"seed": 7, "mode": "safe"}


TRAINED = {
    "trained": Trained(),
    "trained-with-features": TrainedWithFeatures(),
    "trained-on-segments": TrainedOnSegments(),
    "past-retention": PastRetention(),
    "taught-by-logs": TaughtByLogs(),
    "safe-on-segments": SafeOnSegments(),
}
SCENARIOS = scenarios.SCENARIOS | TRAINED


def _go_on(problem, agent, name):
    scenario = SCENARIOS[name]
    # A trained agent is analysed by serving decisions, which the later results count.
    analyses = name in TRAINED or FACTS_ONLY not in sys.argv
    return {
        "stored": scenario.read_stored(problem, agent),
        "computed": scenario.analyse(problem, agent) if analyses else None,
        "resumed": scenario.resume(agent),
    }


def begin_in_service(name, client):
    problem = client.problem(name)
    problem.put(**SCENARIOS[name].declaration())
    SCENARIOS[name].begin(problem).save(f"{name}.ctpsrl")


def go_on_in_service(name, client):
    problem, scenario = client.problem(name), SCENARIOS[name]
    agent = problem.agent("live")
    return _go_on(problem, agent, name) | {"rewritten": scenario.write_again(problem, agent)}


def begin_in_library(name):
    import ctpsrl

    problem = ctpsrl.Problem(name, **SCENARIOS[name].declaration())
    SCENARIOS[name].begin(problem).save(f"{name}.ctpsrl")


def go_on_from_file(name):
    import ctpsrl

    agent = ctpsrl.Agent.load(f"{name}.ctpsrl")
    results = _go_on(agent.problem, agent, name)
    saved_again = ctpsrl.Agent.load(agent.save("again"))
    assert saved_again.get()["counts"] == agent.get()["counts"]
    return results


def main(stage, url=None):
    if url is None:
        return {name: globals()[stage](name) for name in SCENARIOS}
    with Client(url, timeout=600) as client:
        return {name: globals()[stage](name, client) for name in SCENARIOS}


if __name__ == "__main__":
    print(json.dumps(main(*(each for each in sys.argv[1:] if each != FACTS_ONLY))))
