"""Check whether an agent slows down as its history grows: `python -m benchmarks.history`.

Two agents on one server differ only in how many decisions they have made during a launch, each with
a unit and a reward. They take turns at each call, and the median time is shown.
"""

import argparse
from collections.abc import Callable
from functools import partial
from itertools import count

import numpy as np

from benchmarks.measuring import ENGINES, new_database, print_header, print_row, seconds
from ctpsrl_client import Client, Problem, Sync
from tests.support import Server, eventually

OBSERVATIONS, ACTIONS, BATCH, TURNS, SIZE_RATIO = 100, 10, 5_000, 200, 100
FEATURES = [f"x{j}" for j in range(20)]


class Caller:
    def __init__(self, problem: Problem[Sync], name: str, has_features: bool) -> None:
        self.agent, self._has_features = problem.agent(name), has_features
        self._numbers, self._generator = count(), np.random.default_rng(0)
        self.agent.put(traffic=0.5, default_action=0)

    def decide_and_reward(self, size: int) -> None:
        rows = self._generator.random((size, len(FEATURES)))
        requests = [self._request(row) for row in rows.tolist()]
        served = self.agent.decide_batch(requests)
        actions = np.array([int(each["action"]) for each in served])
        rates = 0.2 + 0.4 * (actions == rows[:, :ACTIONS].argmax(axis=1))
        self.agent.record(
            [
                {"episode": each["episode"], "reward": int(reward)}
                for each, reward in zip(served, self._generator.random(size) < rates, strict=True)
            ]
        )

    def _request(self, row: list[float]) -> dict:
        number = next(self._numbers)
        names = {"episode": f"e{number}", "unit": f"u{number // 3}"}
        if self._has_features:
            return names | {"observation": 0, "features": dict(zip(FEATURES, row, strict=True))}
        return names | {"observation": int(row[0] * OBSERVATIONS)}

    def grow(self, decisions: int) -> None:
        for _ in range(decisions // BATCH):
            self.decide_and_reward(BATCH)
        eventually(lambda: not self.agent.get()["fitting"], 600)
        assert sum(arm["episodes"] for arm in self.agent.lift()["arms"].values()) == decisions


CALLS: dict[str, Callable[[Caller], object]] = {
    "Lift": lambda caller: caller.agent.lift(),
    "A decision and its reward": lambda caller: caller.decide_and_reward(1),
}


def measure(client: Client, kind: str, decisions: int) -> None:
    has_features, problem = kind == "features", client.problem(kind)
    shape = (
        {"observations": 1, "features": dict.fromkeys(FEATURES, "number")}
        if has_features
        else {"observations": OBSERVATIONS}
    )
    problem.put(actions=ACTIONS, reward={"values": [0, 1]}, **shape)
    sizes = {"young": decisions // SIZE_RATIO, "old": decisions}
    callers = [Caller(problem, name, has_features) for name in sizes]
    for caller, size in zip(callers, sizes.values(), strict=True):
        caller.grow(size)
    print_header(f"With {kind}", *(f"After {size:,}, ms" for size in sizes.values()), "Ratio")
    for title, call in CALLS.items():
        times = [[seconds(partial(call, caller)) for caller in callers] for _ in range(TURNS)]
        young, old = 1000 * np.median(times, axis=0)
        print_row(title, f"{young:.1f}", f"{old:.1f}", f"{old / young:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", choices=ENGINES, default="sqlite")
    parser.add_argument(
        "--labels", type=int, default=5_000_000, help="decisions without features, or 0"
    )
    parser.add_argument(
        "--features", type=int, default=500_000, help="decisions with features, or 0"
    )
    options = parser.parse_args()
    with (
        new_database(options.engine) as database,
        Server(database) as server,
        Client(server.url, timeout=120) as client,
    ):
        for kind in ("features", "labels"):
            if decisions := getattr(options, kind):
                measure(client, kind, decisions)


if __name__ == "__main__":
    main()
