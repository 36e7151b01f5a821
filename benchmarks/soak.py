"""Check that every write counts exactly once through crashes: `python -m benchmarks.soak`.

Callers send a million writes of every kind to two replicas on PostgreSQL, which are killed in turn.
"""

import argparse
import random
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count, cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import numpy as np
import pandas as pd

from benchmarks.measuring import new_database, print_header, print_row
from ctpsrl.inference.counts import Table
from ctpsrl.storage.sql import tables
from ctpsrl_client import Client, Problem, Sync, UnavailableError
from tests.support import Server, eventually
from tests.support.calls import AgentCalls, rows_of

CALLERS, BATCH, FLAGS, ACTIONS, INITIAL_MAX_REWARD = 4, 200, 5, 4, 100
# Without the guard nothing is forgotten, so the counts must equal a recount of the decision log.
SETTINGS = {"guard": False, "traffic": 0.5, "default_action": 0, "unknown_observations": "add"}
METRICS = {"items": {"min": 0, "max": 100, "goal": "max", "default": 0}}
# Flags have a problem of their own, since retiring an action ends the decisions that chose it.
PROBLEMS = {
    "labels": {},
    "steps": {"horizon": 2},
    "cases": {"features": {"x": "number"}},
    "flags": {},
}


class Caller:
    """A caller that retries each write, at either replica, until it is acknowledged."""

    def __init__(self, number: int, clients: list[Client], urls: list[str]) -> None:
        self._urls, self._http = urls, httpx.Client(timeout=120)
        self._number, self._clients, self._random = number, clients, random.Random(number)
        self.written, self.retries = Counter(), 0
        # Maps (problem, episode, step) to the action, reward and metric that must have been stored.
        self.expected: dict[tuple[str, str, int], tuple[str, float, float]] = {}
        self.erased: list[tuple[str, int]] = []

    def write(self, kind: str, items: int, name: str, call: Callable[[Problem[Sync]], object]):
        while True:
            try:
                answer = call(self._random.choice(self._clients).problem(name))
            except UnavailableError:
                self.retries += 1
                time.sleep(0.05)
            else:
                self.written[kind] += items
                return answer

    def record(self, kind: str, name: str, items: list[dict]) -> None:
        if items:
            self.write(kind, len(items), name, lambda problem: problem.agent("a").record(items))

    def turn(self, turn: int) -> None:
        """Send one batch of decisions, with their rewards, events, corrections and overrides."""
        generator, prefix = self._random, f"{self._number}-{turn}"
        name = list(PROBLEMS)[turn % 3 if turn % 9 < 3 else 0]
        episodes = [f"{prefix}-{n}" for n in range(BATCH)]
        earlier_events: list[dict] = []
        for step in range(PROBLEMS[name].get("horizon", 1)):
            label = {
                "observation": f"o{generator.randrange(1 + turn // 50) if name == 'labels' else 0}"
            }
            requests = [
                {"episode": e, "step": step, "unit": f"u{e}", **label}
                | ({"features": {"x": generator.random()}} if name == "cases" else {})
                for e in episodes
            ]
            served = self.write(
                "decisions", BATCH, name, lambda p, a=requests: p.agent("a").decide_batch(a)
            )
            first, last = (
                [generator.randint(0, INITIAL_MAX_REWARD) for _ in episodes] for _ in range(2)
            )
            last[BATCH // 4 :] = first[BATCH // 4 :]
            rewards = [{"step": step, "reward": r, "next_observation": "o0"} for r in first]
            half, pairs = BATCH // 2, list(zip(episodes, rewards, strict=True))
            self.record("rewards", name, [{"episode": e, **r} for e, r in pairs[:half]])
            by_unit = [{"unit": f"u{e}", "event": f"{e}/{step}", **r} for e, r in pairs[half:]]
            self.record("rewards by unit", name, by_unit)
            keys = [{"episode": e, "step": step} for e in episodes[: BATCH // 4]]
            self.record(
                "corrections",
                name,
                [e | {"reward": r, "correction": 1} for e, r in zip(keys, last, strict=False)],
            )
            self.record("overrides", name, [each | {"action": 1} for each in keys[:10]])
            for decision, reward in zip(served, last, strict=True):
                self.expected[name, decision["episode"], step] = decision["action"], reward, 0
            # Each of these units has had a newer decision since.
            self.record("repeated events", name, earlier_events)
            earlier_events = self._add_events(name, episodes[half:], step)
            measured = [each | {"metrics": {"items": 3}} for each in keys]
            self.record("metrics", name, measured)
            corrected = [each | {"metrics": {"items": 2}, "correction": 1} for each in keys]
            self.record("corrections", name, corrected)
            for episode in episodes[: BATCH // 4]:
                self._expect_more(name, episode, step, 0, 2)
        self._evaluate_flags([f"f{prefix}-{n}" for n in range(FLAGS)])
        self._manage(name, turn, prefix, episodes[-1])

    def _evaluate_flags(self, units: list[str]) -> None:
        """Evaluate each unit's flag twice, which must make one decision, and then reward it."""
        for unit in units:
            first, again = self._flag(unit), self._flag(unit)
            assert first == again
            self.expected["flags", first["metadata"]["episode"], 0] = first["variant"], 1, 0
        orders = [{"unit": unit, "event": "order", "reward": 1} for unit in units]
        self.record("rewards by unit", "flags", orders)

    def _flag(self, unit: str) -> dict:
        def evaluate(_: object) -> dict:
            url = f"{self._random.choice(self._urls)}/ofrep/v1/evaluate/flags/flags:a"
            context = {"targetingKey": unit, "observation": "o0"}
            try:
                response = self._http.post(url, json={"context": context})
            except httpx.TransportError as failure:
                raise UnavailableError(str(failure)) from None
            if response.status_code == httpx.codes.SERVICE_UNAVAILABLE:
                raise UnavailableError(response.text)
            return response.raise_for_status().json()

        return self.write("flag evaluations", 1, "flags", evaluate)

    def _add_events(self, name: str, episodes: list[str], step: int) -> list[dict]:
        """Add two events to each decision, correct one of them, and return them as first sent."""
        events, corrections = [], []
        for episode in episodes:
            # A refund keeps the sum within the range, where a doubled event would show.
            reward = self.expected[name, episode, step][1]
            refund, unit = -self._random.randint(0, reward // 2), {"unit": f"u{episode}"}
            first, second = ({"event": f"{episode}/{step}/{n}"} for n in range(2))
            by_episode = {"episode": episode, "step": step}
            events.append(unit | first | {"reward": refund, "metrics": {"items": 1}})
            events.append(by_episode | second | {"reward": -1, "metrics": {"items": 4}})
            corrections.append(unit | second | {"reward": refund, "correction": 1})
            self._expect_more(name, episode, step, 2 * refund, 5)
        self._random.shuffle(events)
        self.record("events", name, events)
        self.record("corrections", name, corrections)
        return events

    def _expect_more(self, name: str, episode: str, step: int, reward: int, items: int) -> None:
        action, *before = self.expected[name, episode, step]
        self.expected[name, episode, step] = action, before[0] + reward, before[1] + items

    def _manage(self, name: str, turn: int, prefix: str, episode: str) -> None:
        generator = self._random
        settings = {"traffic": generator.uniform(0.1, 0.9), "retired": [3][: turn % 2]}
        self.write("settings", 1, name, lambda problem: problem.agent("a").put(**settings))
        if name == "labels":
            rows = [{"observation": "o0", "action": 0, "reward": 1}]
            self.write(
                "uploads", 1, name, lambda p: p.upload(rows, dataset="d", idempotency_key=prefix)
            )
        if turn % 100 == 7:
            self.write(
                "wider ranges",
                1,
                name,
                lambda p: p.put(reward={"min": 0, "max": INITIAL_MAX_REWARD + turn}),
            )
        # An erasure reads every stored log, and each turn adds one.
        if turn % 99 < 3:
            self.write("erasures", 1, name, lambda problem: problem.erase(units=[f"u{episode}"]))
            steps = range(PROBLEMS[name].get("horizon", 1))
            self.erased += [(name, self.expected.pop((name, episode, k))[1]) for k in steps]


def check(name: str, callers: list[Caller], clients: list[Client], database: str) -> None:
    """Check a problem's decision log and counts against what was acknowledged."""
    agents = [client.problem(name).agent("a") for client in clients]
    with TemporaryDirectory() as folder:
        decision_log = pd.read_parquet(
            agents[0].export_decisions(Path(folder, "decisions.parquet"))
        )
    is_erased = decision_log["episode"].str.startswith("erased-")
    kept = decision_log[~is_erased]
    columns = ["episode", "step", "action", "learned_reward", "items"]
    stored = {(name, e, k): tuple(rest) for e, k, *rest in kept[columns].to_numpy()}
    assert len(stored) == len(kept)
    assert stored == {k: v for each in callers for k, v in each.expected.items() if k[0] == name}
    erased = [reward for each in callers for own, reward in each.erased if own == name]
    assert sorted(decision_log[is_erased]["learned_reward"]) == sorted(erased)

    own = decision_log[decision_log["arm"] == "agent"]
    agent_id = AgentCalls(None, f"/v1/problems/{name}/agents/a").stored_id(database)
    cells = [
        row for row in rows_of(database, tables.live_counts, agent_id) if row.kind == Table.REWARDS
    ]
    assert abs(sum(row.weight for row in cells) - len(own)) < 1e-3
    assert (
        abs(
            sum(row.weight * row.outcome for row in cells) * INITIAL_MAX_REWARD
            - own["learned_reward"].sum()
        )
        < 0.1
    )
    arms = agents[1].lift()["arms"]
    assert (
        arms["agent"]["episodes"] + arms["baseline"]["episodes"]
        == (decision_log["step"] == 0).sum()
    )

    if name == "cases":
        eventually(lambda: not agents[0].get()["fitting"], 600)
        estimates = [each.odds("o0", features={"x": 0.5})["actions"] for each in agents]
    else:
        estimates = [
            [a for item in each.policy()["items"] for a in item["actions"]] for each in agents
        ]
    np.testing.assert_allclose(
        *([action["value"] for action in each] for each in estimates), rtol=1e-6
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--writes", type=int, default=1_000_000)
    parser.add_argument("--seconds-between-kills", type=float, default=5)
    parser.add_argument("--minutes", type=float, default=60, help="the time limit")
    options = parser.parse_args()
    end = time.monotonic() + 60 * options.minutes
    with ExitStack() as stack:
        database = stack.enter_context(new_database("postgresql"))
        servers = [stack.enter_context(Server(database)) for _ in range(2)]
        clients = [
            stack.enter_context(Client(each.url, retries=0, timeout=120)) for each in servers
        ]
        for name, declaration in PROBLEMS.items():
            reward = {"min": 0, "max": INITIAL_MAX_REWARD}
            clients[0].problem(name).put(
                observations=["o0"], actions=ACTIONS, reward=reward, metrics=METRICS, **declaration
            )
            clients[0].problem(name).agent("a").put(**SETTINGS)
        urls = [each.url for each in servers]
        callers, stop, kills = (
            [Caller(n, clients, urls) for n in range(CALLERS)],
            threading.Event(),
            0,
        )

        def work(caller: Caller) -> None:
            try:
                for turn in count():
                    is_done = caller.written.total() >= options.writes / CALLERS
                    if is_done or stop.is_set() or time.monotonic() > end:
                        return
                    caller.turn(turn)
            except Exception:
                stop.set()
                raise

        with ThreadPoolExecutor(CALLERS) as pool:
            working = [pool.submit(work, caller) for caller in callers]
            for server in cycle(servers):
                if stop.wait(options.seconds_between_kills) or all(each.done() for each in working):
                    break
                server.restart()
                kills += 1
        for each in working:
            each.result()
        written = sum((caller.written for caller in callers), Counter())
        for name in PROBLEMS:
            check(name, callers, clients, database)
        assert [each["rows"] for each in clients[1].problem("labels").datasets()] == [
            written["uploads"]
        ]
    print_header("Acknowledged", "Writes")
    for kind, number in (*written.most_common(), ("all", written.total())):
        print_row(kind, f"{number:,}")
    retries = sum(caller.retries for caller in callers)
    print(f"\n{kills} kills and {retries:,} retries. None lost or doubled, and the replicas agree.")


if __name__ == "__main__":
    main()
