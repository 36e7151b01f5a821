"""One story of logs and live traffic, which can be told to the library or to the client."""

import numpy as np

OBSERVATIONS, ACTIONS = ["new", "déjà vu", "gone"], ["none", "coupon", "gift"]
REWARDS = {"values": {"values": [0, 1]}, "range": {"min": 0, "max": 10}}


def declaration(horizon=1, reward="values"):
    return {
        "observations": OBSERVATIONS,
        "actions": ACTIONS,
        "horizon": horizon,
        "reward": REWARDS[reward],
    }


def log(seed, lines=600):
    """It mostly gave the gift, which mostly paid. Live, the gift never does."""
    generator = np.random.default_rng(seed)
    actions = generator.choice(ACTIONS, lines, p=[0.1, 0.1, 0.8])
    return [
        {
            "observation": str(generator.choice(OBSERVATIONS)),
            "action": str(action),
            "reward": int(generator.random() < (0.9 if action == "gift" else 0.3)),
            "next_observation": str(generator.choice(OBSERVATIONS)),
        }
        for action in actions
    ]


def live(agent, horizon, first, count, observations=OBSERVATIONS, named=True):
    """Episodes `first` onwards, some with a mask and some never reported. Returns every answer."""
    answers = []
    for number in range(first, first + count):
        generator, episode = (
            np.random.default_rng(number),
            agent.episode(f"e{number}" if named else None),
        )
        for _ in range(horizon):
            allowed = ["coupon", "gift"] if generator.random() < 0.3 else None
            decision = episode.decide(str(generator.choice(observations)), allowed=allowed)
            answers.append(decision)
            if generator.random() < 0.1:
                break
            pays = decision["action"] != "gift" and generator.random() < 0.5
            ends = generator.random() < 0.2
            answers.append(episode.record(int(pays), str(generator.choice(observations)), ends))
            if ends:
                break
    return answers


def timeless(answer):
    if isinstance(answer, list):
        return list(map(timeless, answer))
    if isinstance(answer, dict):
        return {k: timeless(v) for k, v in answer.items() if k.split("_")[-1] != "at"}
    return round(answer, 9) if isinstance(answer, float) else answer
