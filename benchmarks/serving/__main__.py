"""Measure requests a second, beside a bare FastAPI route. It needs wrk on the PATH.

The service has its default settings and a key. So every request is authorised and logged, every
episode has its own posterior draw, and every decision is on disk before the response. Runs of the
bare route and of the service alternate, and the pair with the median ratio is shown.
"""

import argparse
import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

import numpy as np
import pyarrow as pa

from benchmarks.measuring import ENGINES, Sample, megabytes, new_database, print_header, print_row
from benchmarks.serving.load import KEY, Result, Traffic, bare_server, drive, new_prefix
from ctpsrl_client import Agent, Client, Problem, Sync
from ctpsrl_sim.domains import Domain, load_domain
from ctpsrl_sim.logging_runs import collect
from ctpsrl_sim.world import END
from tests.support import Server, eventually

OBSERVATIONS, ACTIONS, FEATURES, BATCH = 100, 10, 20, 10_000
DECISIONS = Traffic("decisions", "offers", OBSERVATIONS)
TRANSITIONS = DECISIONS._replace(kind="transitions")
WITH_FEATURES = Traffic("decisions", "cases", 1, features=FEATURES)
SCENARIOS = {
    "Decisions": DECISIONS,
    "With a unit, a ramp and probabilities": Traffic("launched", "ramp", OBSERVATIONS),
    "Transitions": TRANSITIONS,
    "Each decision, then its reward": DECISIONS._replace(kind="episodes"),
    "Decisions with 20 features": WITH_FEATURES,
    "Each of those, then its reward": WITH_FEATURES._replace(kind="episodes"),
    "Gridworld episodes of 11 requests": Traffic("episodes", "grid", 24, horizon=10, reward=4),
    "Decisions, one connection": DECISIONS._replace(connections=1),
}


def set_up(client: Client) -> None:
    offers, grid = client.problem("offers"), client.problem("grid")
    counts = np.random.default_rng(0).integers(1, 500, (OBSERVATIONS, ACTIONS, 2))
    rows = [
        {"observation": o, "action": a, "reward": reward, "count": count}
        for (o, a, reward), count in np.ndenumerate(counts)
    ]
    for problem in (offers, ramp := client.problem("ramp")):
        problem.put(observations=OBSERVATIONS, actions=ACTIONS, reward={"values": [0, 1]})
        problem.upload(rows, dataset="old")
    ramp.agent("a").put(traffic=0.5, min_probability=0.01)
    # The labels are numbers, so that the load generator needs no list of them.
    domain = load_domain("gridworld")
    domain = dataclasses.replace(domain, observations=[*map(str, range(len(domain.observations)))])
    grid.put(**domain.declaration)
    grid.upload(first_log(domain), dataset="first")
    for problem in (offers, grid):
        problem.agent("a").put()
        problem.agent("a").decide(0, step=0)
    set_up_features(client.problem("cases"))


def first_log(domain: Domain) -> pa.Table:
    """Simulate a log with only the simulator's documented names, which every release has."""
    log = collect(domain, "first", np.random.default_rng(0))
    columns = {name: getattr(log, name) for name in ("step", "observation", "reward")}
    columns["action"] = pa.array(domain.actions).take(log.action)
    columns["terminated"] = log.following == END
    columns["next_observation"] = pa.array(log.following, mask=columns["terminated"])
    return pa.table(columns)


def set_up_features(problem: Problem[Sync]) -> None:
    names, generator = [f"x{j}" for j in range(FEATURES)], np.random.default_rng(0)
    features = dict.fromkeys(names, "number")
    problem.put(observations=1, actions=ACTIONS, reward={"values": [0, 1]}, features=features)
    rows = [
        {
            "action": row[:ACTIONS].argmax(),
            "reward": int(row[-1] > 0.5),
            **dict(zip(names, row, strict=True)),
        }
        for row in generator.random((10_000, FEATURES))
    ]
    problem.upload(rows, dataset="old")
    problem.agent("a").put()
    eventually(lambda: not problem.agent("a").get()["fitting"], 600)


def store_decisions(agent: Agent[Sync], count: int) -> str:
    """Store at least `count` decisions, numbered from 1, and return the prefix of their ids."""
    prefix = new_prefix()
    for first in range(1, count + 1, BATCH):
        numbers = range(first, first + BATCH)
        agent.decide_batch(
            {"episode": f"{prefix}{n}", "observation": n % OBSERVATIONS} for n in numbers
        )
    return prefix


def drive_and_check(
    client: Client, urls: Sequence[str], traffic: Traffic, seconds: int, most_requests: int
) -> Result:
    """Send the traffic, and check that the service stored all that it acknowledged."""
    agent, prefix = client.problem(traffic.problem).agent("a"), None
    if traffic.kind == "transitions":
        prefix = store_decisions(agent, most_requests)
    before = agent.get()["counts"]
    result = drive(urls, traffic, seconds, prefix)
    after = agent.get()["counts"]
    stored = after["decisions"] - before["decisions"]
    stored += (after["learned"] - before["learned"]) / traffic.horizon
    if stored < result.requests:
        raise RuntimeError(f"{result.requests} requests succeeded, but {stored} were stored.")
    # A fit that this traffic began would slow down the next measurement.
    eventually(lambda: not agent.get()["fitting"], 600)
    return result


def samples(rounds: int, scale: float) -> Iterator[Sample]:
    """Yield the figures for `benchmarks.against_release`."""
    seconds = max(1, round(scale))
    for engine in ENGINES:
        with (
            new_database(engine) as database,
            Server(database, CTPSRL_ADMIN_KEY=KEY) as server,
            Client(server.url, api_key=KEY, timeout=600) as client,
        ):
            set_up(client)
            most_requests = drive([server.url], DECISIONS, seconds).requests * 2
            for title, traffic in SCENARIOS.items():
                for _ in range(rounds):
                    result = drive_and_check(client, [server.url], traffic, seconds, most_requests)
                    name = f"{engine}: {title}"
                    yield {f"{name}, requests/s": result.rate, f"{name}, p99 ms": result.p99}
            yield {f"{engine}: Memory at the end, MB": megabytes(server.process.pid)}


@dataclasses.dataclass
class Bench:
    """Alternating runs of the bare route and of the service."""

    bare_url: str
    client: Client
    seconds: int
    runs: int

    def pair(self, urls: Sequence[str], traffic: Traffic) -> tuple[Result, Result]:
        bare = drive([self.bare_url], traffic._replace(kind="decisions"), self.seconds)
        return bare, drive_and_check(self.client, urls, traffic, self.seconds, bare.requests)

    def show(self, engine: str, title: str, urls: Sequence[str], traffic: Traffic) -> None:
        pairs = [self.pair(urls, traffic) for _ in range(self.runs)]
        bare, service = sorted(pairs, key=lambda pair: pair[1].rate / pair[0].rate)[len(pairs) // 2]
        rates = f"{service.rate:,.0f}", f"{bare.rate:,.0f}", f"{service.rate / bare.rate:.2f}"
        print_row(engine, title, *rates, f"{service.p50:.1f}", f"{service.p99:.1f}")


def measure(engine: str, bare_url: str, options: argparse.Namespace) -> None:
    with ExitStack() as stack:
        database = stack.enter_context(new_database(engine))

        def start_replica() -> str:
            return stack.enter_context(Server(database, CTPSRL_ADMIN_KEY=KEY)).url

        url = start_replica()
        set_up(client := stack.enter_context(Client(url, api_key=KEY)))
        bench = Bench(bare_url, client, options.seconds, options.runs)
        for title, traffic in SCENARIOS.items():
            bench.show(engine, title, [url], traffic)
        if engine == "postgresql":
            bench.show(engine, "Decisions, two replicas", [url, start_replica()], DECISIONS)
        if options.stored:
            store_decisions(client.problem("offers").agent("a"), options.stored)
            for title in ("Decisions", "Transitions"):
                bench.show(engine, f"{title}, after {options.stored:,}", [url], SCENARIOS[title])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", choices=ENGINES, action="append")
    parser.add_argument("--seconds", type=int, default=5, help="the duration of each run")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--stored", type=int, default=5_000_000, help="decisions for the last rows")
    options = parser.parse_args()
    titles = "Requests/s", "Bare route's", "Ratio", "p50, ms", "p99, ms"
    print_header("Database", "Traffic", *titles, labels=2)
    with bare_server() as bare_url:
        for engine in options.engine or ENGINES:
            measure(engine, bare_url, options)


if __name__ == "__main__":
    main()
