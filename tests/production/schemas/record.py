"""Adds the current schema to the fixtures: `python -m tests.production.schemas.record`.

For each engine it writes a populated database as SQL, and what the service answered from it.
"""

import hashlib
import json
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import sqlalchemy as sa

from ctpsrl.storage.sql import keys, tables
from ctpsrl.storage.sql.connect import known_revisions, open_database
from tests.support import Postgres, Server, eventually
from tests.support.calls import AgentCalls, ProblemCalls, lines, ok, select

FOLDER = Path(__file__).parent
ADMIN_KEY = "not-a-secret-admin"
SERVE_KEY, REVOKED_KEY = "not-a-secret-serve", "not-a-secret-revoked"
CENTURY = 100 * 365 * 86_400
VISITS_CSV = (
    "episode,step,observation,action,reward,terminated\n"
    "v1,0,new,coupon,0,false\nv1,1,déjà vu,007,1,true\n"
    "v2,0,new,none,,false\nv2,1,new,none,1,false\n"
)
KEYED_ROWS = lines("new", "none", 3, 4)
OPEN_EPISODES = [f"open-{index}" for index in range(4)]


def add_keys(connection):
    for secret, role, problem in [(SERVE_KEY, "serve", "visits"), (REVOKED_KEY, "admin", None)]:
        row = keys.create(
            connection, hashlib.sha256(secret.encode()).hexdigest(), role, problem, ""
        )
    keys.revoke(connection, row.id)


def add_visits(http):
    """Episodes: finished, open, masked, under a window, and with labels appended on the way."""
    labels = {"observations": ["new", "déjà vu"], "actions": ["none", "coupon", "007"]}
    problem = ProblemCalls.declare(http, "visits", horizon=3, **labels)
    ok(problem.upload_file("people", VISITS_CSV))
    ok(problem.upload("trial", KEYED_ROWS, key="first"))
    ok(problem.put("/datasets/trial", confounded=False))
    agent = problem.agent(episode_timeout=CENTURY, seed=7, confidence=0.9)
    agent.act("done", allowed=["none", "007"])
    agent.tell("done", reward=0, next_observation="déjà vu")
    agent.act("done", 1, "déjà vu")
    agent.tell("done", 1, reward=1, terminated=True)
    ok(problem.put(actions=["gift", "call"]))
    agent.act_many(OPEN_EPISODES)

    window = problem.agent("window", reward_window=0.01, default_reward=0, mode="safe")
    window.act("late")
    eventually(lambda: window.counts()["learned"])
    assert window.tell("late", reward=1) == "late"
    ok(window.put(reward_window=CENTURY, episode_timeout=CENTURY))
    window.act("waiting")
    window.tell("waiting", truncated=True)


def add_prices(http):
    """A reward in a range, datasets in conflict, and logs that live rewards refute."""
    actions, reward = ["low", "high"], {"min": -1, "max": 9.5}
    problem = ProblemCalls.declare(http, "prices", actions=actions, reward=reward)

    def paid(observation, reward):
        return {"observation": observation, "action": "high", "reward": reward, "count": 500}

    ok(problem.upload("old", [paid("new", 9.25), paid("returning", 9)]))
    ok(problem.upload("other", [paid("returning", -0.5)]))
    agent = problem.agent(prior="uniform", retention=CENTURY, datasets=["old", "other"])
    for start in range(0, 200, 10):
        agent.act_many(range(start, start + 10), allowed=["high"])
        agent.tell_many(range(start, start + 10), [-0.75, -1] * 5)
        if ok(agent.put())["released"]:
            return


def add_offers(http):
    """Features, in a log, in a stored model, and in decisions that its sums hold and lack."""
    features = {"age": "number", "country": "category"}
    problem = ProblemCalls.declare(http, "offers", observations=["new"], features=features)
    actions = ok(problem.get())["actions"]
    case = [{"age": 20 + n, "country": ["FR", "déjà vu", None][n % 3]} for n in range(40)]
    logged = [{"action": actions[n % 2], "reward": int(n % 3 == 0), **case[n]} for n in range(12)]
    ok(problem.upload("staff", logged))
    agent = problem.agent(seed=7)
    for n in range(36):
        eventually(lambda: not ok(agent.get())["fitting"])
        agent.act(f"e{n}", features=case[n])
        agent.tell(f"e{n}", reward=n % 2)
    agent.act("waiting", features=case[-1])


def add_launch(http):
    """Arms, units, a correction, a range that was widened, and a session of the dashboard."""
    problem = ProblemCalls.declare(http, "launch", reward={"min": 0, "max": 10})
    agent = problem.agent(traffic=0.5, default_action="none", seed=1)
    for n in range(8):
        agent.act(f"e{n}", unit=f"u{n % 5}")
        agent.tell(f"e{n}", reward=n)
    ok(problem.put(reward={"min": 0, "max": 20}))
    agent.tell("e0", reward=15, correction=1)
    agent.act("waiting", unit="u0")
    own_site = {"Sec-Fetch-Site": "same-origin"}
    assert http.post("/sign-in", data={"key": ADMIN_KEY}, headers=own_site).is_redirect


def answers(http):
    """What was stored, by the path that reads it."""
    found = {}

    def read(path):
        found[path] = ok(http.get(path, headers={"Accept": "application/json"}))
        return found[path]

    for problem in read("/v1/problems")["items"]:
        path = f"/v1/problems/{problem['name']}"
        for suffix in ("/datasets", "/uploads", "/logs"):
            read(path + suffix)
        for agent in read(path + "/agents")["items"]:
            trail = read(f"{path}/agents/{agent['name']}/decisions")["items"]
            for version in sorted({entry["bounds_version"] for entry in trail}):
                read(f"{path}/bounds?version={version}")
    return found


def later_actions(http):
    agent = AgentCalls(http, "/v1/problems/visits/agents/a")
    return {str(step): agent.act_many(OPEN_EPISODES, step, "déjà vu") for step in (1, 2)}


def dump(url, cluster):
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
            return [*connection.iterdump()]
    command = [cluster.programs / "pg_dump", "--inserts", "--no-owner", "--no-privileges", url]
    text = subprocess.run(command, check=True, capture_output=True, encoding="utf-8").stdout
    # Without comments and psql's own commands, a driver can run it.
    return [line for line in text.splitlines() if line and not line.startswith(("--", "\\"))]


def record(url, cluster, target):
    with Server(url, CTPSRL_ADMIN_KEY=ADMIN_KEY) as server, server.client(ADMIN_KEY) as http:
        with closing(open_database(url)) as database:
            database.write(add_keys)
        add_visits(http)
        add_prices(http)
        add_offers(http)
        add_launch(http)
        read = answers(http)
        empty = [t.name for t in tables.metadata.sorted_tables if not select(url, sa.select(t))]
        assert not empty, f"Give these tables a row: {empty}"
        statements = dump(url, cluster)
        later = later_actions(http)
    recorded = json.dumps({"answers": read, "later_actions": later}, ensure_ascii=False)
    target.with_suffix(".sql").write_text("\n".join(statements) + "\n", "utf-8")
    target.with_suffix(".json").write_text(recorded + "\n", "utf-8")


def main():
    revision = known_revisions()[0]
    if any(FOLDER.glob(f"{revision}-*")):
        raise SystemExit(f"Schema {revision} is recorded already. Databases like it are in use.")
    with Postgres() as cluster, TemporaryDirectory() as folder:
        record(f"sqlite:///{folder}/ctpsrl.db", cluster, FOLDER / f"{revision}-sqlite")
        record(cluster.new_database(), cluster, FOLDER / f"{revision}-postgresql")


if __name__ == "__main__":
    main()
