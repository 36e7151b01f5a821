"""Time decisions in episodes, with features and with labels: `python -m benchmarks.episodes.speed`.

The first table compares 20 features with 10 and with 100 observation labels.
The second compares agents that differ only in how many transitions they have stored. Their
histories are lengthened by copying rows in SQL. In both, the agents take turns.
"""

import argparse
import sqlite3
from contextlib import closing
from functools import partial
from itertools import count

import numpy as np
from threadpoolctl import threadpool_limits

import ctpsrl
from benchmarks.measuring import new_database, print_header, print_row, seconds
from ctpsrl.app.agents.model_fits import update_model
from ctpsrl.app.context import Context
from ctpsrl.storage.sql.connect import open_database
from ctpsrl.storage.sql.storage import SqlStorage
from ctpsrl_client import Client
from ctpsrl_sim.problems import wait_for_fit
from tests.support import Server

ACTIONS, HORIZON = 4, 5
FEATURES = [f"x{j}" for j in range(20)]
COMMON = {"actions": ACTIONS, "horizon": HORIZON, "reward": {"values": [0, 1]}}
KINDS = {
    "few-labels": {"observations": 10, **COMMON},
    "many-labels": {"observations": 100, **COMMON},
    "features": {"features": dict.fromkeys(FEATURES, "number"), **COMMON},
}
TIMED = "a decision", "with its outcome"
PLAYED, CACHE_BYTES = 40_000, 2**28


class Caller:
    def __init__(self, agent, kind):
        self.agent, self._labels = agent, KINDS[kind].get("observations")
        self._numbers, self._generator = count(), np.random.default_rng(0)

    def _contexts(self, rows, prefix=""):
        if not self._labels:
            return [
                {prefix + "features": dict(zip(FEATURES, r, strict=True))} for r in rows.tolist()
            ]
        return [
            {prefix + "observation": int(each * self._labels) % self._labels} for each in rows[:, 0]
        ]

    def play(self, episodes):
        """Play episodes side by side. Return the seconds for a decision, and with its outcome."""
        names, deciding, recording = [f"e{next(self._numbers)}" for _ in range(episodes)], 0, 0
        states = self._generator.random((HORIZON + 1, episodes, len(FEATURES))).round(3)
        for step in range(HORIZON):
            keys, served = [{"episode": name, "step": step} for name in names], []
            asked = [*map(dict.__or__, keys, self._contexts(states[step]))]
            deciding += seconds(lambda: served.extend(self.agent.decide_batch(asked)))  # noqa: B023
            is_best = [d["action_index"] for d in served] == states[step, :, :ACTIONS].argmax(
                axis=1
            )
            rewards = (self._generator.random(episodes) < 0.2 + 0.4 * is_best).astype(int).tolist()
            following = self._contexts(states[step + 1], "next_")
            told = [k | f | {"reward": r} for k, f, r in zip(keys, following, rewards, strict=True)]
            recording += seconds(partial(self.agent.record, told))
        return np.array([deciding, deciding + recording]) / (episodes * HORIZON)

    def warmed_up(self):
        for _ in range(PLAYED // (HORIZON * 2_000)):
            self.play(2_000)
            wait_for_fit(self.agent)
        return self


def compare_kinds(place, callers):
    for episodes, turns in ((1, 100), (100, 20)):
        times = [[caller.play(episodes) for caller in callers] for _ in range(turns)]
        for what, (*labels, features) in zip(TIMED, 1e6 * np.median(times, axis=0).T, strict=True):
            rates = (f"{each / features:.2f}" for each in labels)
            print_row(place, episodes, what, *(f"{t:.0f}" for t in (*labels, features)), *rates)


def lengthen(url, name, transitions):
    """Copy an agent's stored decisions until there are this many."""
    with closing(sqlite3.connect(url.removeprefix("sqlite:///"), timeout=600)) as database:
        [(agent, made)] = database.execute(
            "SELECT id, decisions FROM agents WHERE name = ?", [name]
        )
        columns = [row[1] for row in database.execute("PRAGMA table_info(decisions)")]
        for shift in range(made, transitions, made):
            moved = {each: f"{each} + {shift}" for each in ("number", "learned_number")}
            moved["episode"] = f"'{shift}-' || episode"
            copied = ", ".join(moved.get(each, each) for each in columns)
            own = f"agent_id = {agent} AND number > 0 AND number <= {made}"
            with database:
                database.execute(
                    f"INSERT INTO decisions SELECT {copied} FROM decisions WHERE {own}"
                )
        with database:
            totals = "decisions = :all, learned = :all, revision = revision + 1"
            database.execute(f"UPDATE agents SET {totals} WHERE id = {agent}", {"all": transitions})


def compare_histories(url, problem, sizes):
    callers = {}
    for size in sizes:
        (agent := problem.agent(name := f"after-{size}")).put()
        callers[name] = Caller(agent, "features").warmed_up()
        lengthen(url, name, size)
        wait_for_fit(agent)
    print_header("With features", *(f"{size:,} stored, ms" for size in sizes))
    times = [[caller.play(1)[0] for caller in callers.values()] for _ in range(100)]
    print_row("A decision", *(f"{each:.2f}" for each in 1e3 * np.median(times, axis=0)))
    context = Context(SqlStorage(open_database(url), CACHE_BYTES), CACHE_BYTES)
    refit = partial(update_model, context, "features")
    times = [[seconds(partial(refit, name)) for name in callers] for _ in range(5)]
    print_row("A refit", *(f"{each:.0f}" for each in 1e3 * np.median(times, axis=0)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--stored",
        type=int,
        nargs="*",
        default=[PLAYED, 1_000_000, 2_000_000],
        help=f"the lengths of the histories, in multiples of {PLAYED:,}",
    )
    sizes = parser.parse_args().stored
    times = "10 labels, µs", "100 labels, µs", "Features, µs"
    print_header("Where", "Batch", "Time for", *times, "Rate of 10", "Rate of 100", labels=3)
    local = [Caller(ctpsrl.Problem(**KINDS[kind]).agent(), kind).warmed_up() for kind in KINDS]
    compare_kinds("Library", local)
    with (
        new_database("sqlite") as url,
        Server(url) as server,
        Client(server.url, timeout=600) as client,
    ):
        for kind, declaration in KINDS.items():
            client.problem(kind).put(**declaration)
            client.problem(kind).agent("timed").put()
        remote = [Caller(client.problem(kind).agent("timed"), kind).warmed_up() for kind in KINDS]
        compare_kinds("HTTP", remote)
        if sizes:
            compare_histories(url, client.problem("features"), sizes)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
