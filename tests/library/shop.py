"""A problem with features: the young like a coupon, the old a gift, and the French neither."""

import numpy as np

DECLARATION = {
    "actions": ["none", "coupon", "gift"],
    "reward": {"values": [0, 1]},
    "features": {"age": "number", "noise": "number", "country": "category"},
}


def case(number):
    generator = np.random.default_rng([1, number])
    age, noise = int(generator.integers(18, 80)), float(generator.normal())
    return {"age": age, "noise": noise, "country": ["FR", "DE", "US"][generator.integers(3)]}


def best(features):
    return "none" if features["country"] == "FR" else "coupon" if features["age"] < 45 else "gift"


def reward(number, action):
    chance = 0.8 if action == best(case(number)) else 0.15
    return int(np.random.default_rng([2, number]).random() < chance)


def log(lines=900):
    """Of an expert who is right four times in five."""
    made = []
    for number in range(10**6, 10**6 + lines):
        features = case(number)
        action = best(features) if number % 5 else DECLARATION["actions"][number // 5 % 3]
        made.append({"action": action, "reward": reward(number, action), "features": features})
    return made


def ask(agent, numbers):
    questions = [{"episode": number, "features": case(number)} for number in numbers]
    return [each["action"] for each in agent.decide_batch(questions)]


def play(agent, numbers, paid=lambda won: won):
    actions = ask(agent, numbers)
    outcomes = zip(numbers, actions, strict=True)
    agent.record([{"episode": n, "reward": paid(reward(n, action))} for n, action in outcomes])
    return actions


def share_right(numbers, actions):
    return np.mean([a == best(case(n)) for n, a in zip(numbers, actions, strict=True)])


def batches(start, end, size=40):
    return [range(first, first + size) for first in range(start, end, size)]
