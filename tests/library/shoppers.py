"""Two steps with features and no noise, so that what an agent should learn is beyond doubt.

Selling pays 1 to an engaged shopper and 0.2 to an idle one. A tip pays nothing, but engages.
"""

import numpy as np
import pandas as pd

from tests.library.visits import ENGAGED, IDLE, visitor
from tests.support import eventually

DECLARATION = {
    "observations": ["all"],
    "actions": ["sell", "tip"],
    "horizon": 2,
    "reward": {"min": 0, "max": 1},
    "features": {"minutes": "number", "device": "category"},
}
RIGHT = ["tip", "sell"]
# With this, what an agent learns does not depend on how it explores.
AT_RANDOM = {"seed": 1, "min_probability": 0.5}


def step(case, action, generator):
    """Return the reward and the next features."""
    is_engaged = case["minutes"] >= 20
    reward = (1 if is_engaged else 0.2) * (action == "sell")
    return reward, visitor(is_engaged or action == "tip", generator)


def log(episodes=200, seed=0):
    generator, rows = np.random.default_rng(seed), []
    for number in range(episodes):
        case = visitor(number % 2, generator)
        for position in range(2):
            action = str(generator.choice(DECLARATION["actions"]))
            reward, following = step(case, action, generator)
            place = {"episode": f"{seed}-{number}", "step": position}
            rows.append({**place, **case, "action": action, "reward": reward})
            case = following
    return pd.DataFrame(rows)


def fitted(agent):
    eventually(lambda: not agent.get()["fitting"])
    return agent


def serve(agent, numbers, world=step, **fields):
    """Serve a cohort, all of whose episodes take each step together. Return their actions."""
    generator, actions = np.random.default_rng(numbers.start), []
    cases = [visitor(number % 2, generator) for number in numbers]
    for position in range(2):
        places = [{"episode": number, "step": position} for number in numbers]
        requests = [p | {"features": c, **fields} for p, c in zip(places, cases, strict=True)]
        actions.append([each["action"] for each in agent.decide_batch(requests)])
        results = [world(*each, generator) for each in zip(cases, actions[-1], strict=True)]
        cases = [case for _, case in results]
        agent.record(
            [
                place
                | {"reward": reward, "next_features": case}
                | {"next_observation": fields.get("observation")}
                for place, (reward, case) in zip(places, results, strict=True)
            ]
        )
    fitted(agent)
    return actions


def trained(problem, episodes=150, world=step, **settings):
    """Return an agent that has acted at random, and now follows what it learned."""
    agent = problem.agent("a")
    agent.put(**AT_RANDOM | settings)
    serve(agent, range(episodes), world)
    agent.put(min_probability=0)
    return agent


def values(agent, features, **fields):
    odds = fitted(agent).odds(features=features, **fields)
    return {each["action"]: each["value"] for each in odds["actions"]}


def choices(agent, **fields):
    """Return the likeliest first action for an idle shopper and for an engaged one."""
    odds = (fitted(agent).odds(features=case, **fields)["actions"] for case in (IDLE, ENGAGED))
    return [max(each, key=lambda action: action["probability"])["action"] for each in odds]
