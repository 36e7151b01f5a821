"""Measure false releases and false alarms: `python -m benchmarks.false_alarms`.

Nothing changes in these environments, and the logs are right. All of a customer's visits have the
same reward, which is the hardest case for tests that assume independent outcomes.
"""

import argparse
from collections.abc import Callable

import numpy as np

import ctpsrl
from benchmarks.measuring import print_header, print_row

Customers = Callable[[np.random.Generator, int], np.ndarray]
"""Returns the number of the customer who makes each of some visits."""

BATCH = 200


def sessions(lengths: Customers, concurrent: int) -> Customers:
    """Customers come once each, and their visits are mixed with those of others."""

    def customers(generator: np.random.Generator, visits: int) -> np.ndarray:
        numbers = np.repeat(np.arange(visits), lengths(generator, visits))[:visits]
        return numbers[(numbers + concurrent * generator.random(visits)).argsort()]

    return customers


CUSTOMERS: dict[str, Customers] = {
    "One visit each": lambda generator, visits: np.arange(visits),
    "Sessions of about 5": sessions(lambda generator, n: generator.geometric(0.2, n), 0),
    "50 such sessions at once": sessions(lambda generator, n: generator.geometric(0.2, n), 50),
    "Heavy-tailed sessions": sessions(lambda generator, n: generator.zipf(2, n).clip(1, 200), 0),
    "50 loyal customers": lambda generator, visits: generator.integers(50, size=visits),
}


def serve(agent: ctpsrl.Agent, requests: list[dict], rewards: np.ndarray) -> None:
    for first in range(0, len(requests), BATCH):
        served = agent.decide_batch(requests[first : first + BATCH])
        outcomes = zip(served, rewards[first : first + BATCH].tolist(), strict=True)
        agent.record([{"episode": each["episode"], "reward": reward} for each, reward in outcomes])


def false_releases(
    customers: Customers, sends_unit: bool, pairs: int, seed: int, visits: int = 400
) -> float:
    """Return the share of pairs that are released, with bounds that are almost a point."""
    generator = np.random.default_rng([seed, 0])
    problem = ctpsrl.Problem(observations=pairs, actions=1, reward={"values": [0, 1]})
    totals = [(o, reward, n) for o in range(pairs) for reward, n in ((1, 3e7), (0, 7e7))]
    log = [{"observation": o, "action": 0, "reward": r, "count": int(n)} for o, r, n in totals]
    problem.upload(log, dataset="log")
    # The guard is consulted before each batch, which has about one outcome for each pair.
    numbers = np.array([customers(generator, visits) + o * visits for o in range(pairs)]).T.ravel()
    requests = [
        {"observation": n // visits} | ({"unit": str(n)} if sends_unit else {})
        for n in numbers.tolist()
    ]
    agent = problem.agent(seed=seed, doubt=0)
    serve(agent, requests, (generator.random(pairs * visits) < 0.3)[numbers].astype(int))
    return len(agent.get()["released"]) / pairs


def has_false_alarm(
    customers: Customers, sends_unit: bool, rate: float, seed: int, visits: int = 10_000
) -> bool:
    generator = np.random.default_rng([seed, 1])
    agent = ctpsrl.Problem(actions=1, reward={"values": [0, 1]}).agent(seed=seed, doubt=0)
    numbers = customers(generator, visits)
    requests = [{"unit": str(n)} if sends_unit else {} for n in numbers.tolist()]
    serve(agent, requests, (generator.random(visits) < rate)[numbers].astype(int))
    return bool(agent.get()["changes"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=100, help="for the guard, in each of 5 seeds")
    parser.add_argument("--runs", type=int, default=40, help="for change detection")
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    print_header("Customers", "`unit`", "Pairs released", "Runs with an alarm", labels=2)
    for name, customers in CUSTOMERS.items():
        for sends_unit in (True, False):
            # Without `unit`, a fifth of the work shows how often the tests fail.
            share = 1 if sends_unit or name == "One visit each" else 5
            first, pairs, runs = options.first_seed, options.pairs // share, options.runs // share
            released = [false_releases(customers, sends_unit, pairs, first + k) for k in range(5)]
            alarms = sum(
                has_false_alarm(customers, sends_unit, (0.3, 0.03)[k % 2], first + k)
                for k in range(runs)
            )
            cells = f"{round(sum(released) * pairs)} of {5 * pairs:,}", f"{alarms} of {runs}"
            print_row(name, "sent" if sends_unit else "not sent", *cells)


if __name__ == "__main__":
    main()
