"""Episodes with features. A tip earns little, but mostly leaves a visitor engaged. Selling pays
well only then, and mostly ends that."""

import numpy as np
import pandas as pd

HORIZON = 3
DECLARATION = {
    "actions": ["sell", "tip"],
    "horizon": HORIZON,
    "reward": {"values": [0, 1]},
    "features": {"minutes": "number", "device": "category"},
}
IDLE, ENGAGED = {"minutes": 2, "device": "phone"}, {"minutes": 30, "device": "phone"}
PAYS = {(False, "sell"): 0.2, (False, "tip"): 0.1, (True, "sell"): 0.9, (True, "tip"): 0.1}
ENGAGES = {"sell": 0.1, "tip": 0.9}


def visitor(engaged, generator):
    minutes = int(generator.integers(20, 40) if engaged else generator.integers(10))
    return {"minutes": minutes, "device": ["phone", "laptop"][generator.integers(2)]}


def step(case, action, generator):
    """The reward and the next case."""
    reward = int(generator.random() < PAYS[case["minutes"] >= 20, action])
    return reward, visitor(generator.random() < ENGAGES[action], generator)


def log(episodes=900, seed=0):
    """Of a randomised policy."""
    generator, lines = np.random.default_rng(seed), []
    for number in range(episodes):
        case = visitor(generator.random() < 0.5, generator)
        for position in range(HORIZON):
            action = DECLARATION["actions"][generator.integers(2)]
            reward, following = step(case, action, generator)
            place = {"episode": f"{seed}-{number}", "step": position}
            lines.append({**place, **case, "action": action, "reward": reward})
            case = following
    return pd.DataFrame(lines)


def holding(problem, lines):
    problem.put_dataset("trial", confounded=False)
    problem.upload(lines, dataset="trial")
    return problem


def rules(answer):
    return [item["observation"] for item in answer["items"]]
