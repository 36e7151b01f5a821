"""The commands of docs/how-to/back-up-and-upgrade.md, run as they stand there."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.production.crowd import HORIZON, Crowd
from tests.support import Server
from tests.support.calls import ProblemCalls, assert_counts_equal_a_recount, ok

pytestmark = pytest.mark.slow

MANUAL = (Path(__file__).parents[2] / "docs/how-to/back-up-and-upgrade.md").read_text()


def run_from_manual(heading, folder, programs, **environment):
    [script] = re.findall(rf"```sh\n(# {heading}.*?)```", MANUAL, re.DOTALL)
    path = os.pathsep.join([str(Path(sys.executable).parent), str(programs), os.environ["PATH"]])
    subprocess.run(["sh", "-ec", script], cwd=folder, env={"PATH": path, **environment}, check=True)


def test_a_backup_taken_under_traffic_restores_whole(spare_server, spare_postgres, name, tmp_path):
    url = spare_server.database_url
    is_sqlite = url.startswith("sqlite")
    engine = "SQLite" if is_sqlite else "PostgreSQL"
    folder = Path(url.removeprefix("sqlite:///")).parent if is_sqlite else tmp_path
    programs = spare_postgres.programs
    with spare_server.client() as http:
        problem = ProblemCalls.declare(http, name, horizon=HORIZON)
        agent = problem.agent()
        with Crowd(problem, agent, [spare_server.url]) as crowd:
            crowd.go_on(8)
            opened = ok(agent.ask("open"))
            before, uploads = agent.trail(), problem.everything("/uploads")
            run_from_manual(f"Back up {engine}", folder, programs, CTPSRL_DATABASE_URL=url)
            crowd.go_on()
        agent.act("after the backup")
        second_step = agent.act("open", 1)

    # Killed, so that SQLite's log is left beside the file that is replaced.
    spare_server.kill()
    url = url if is_sqlite else spare_postgres.new_database()
    run_from_manual(f"Restore {engine}", folder, programs, CTPSRL_DATABASE_URL=url)
    with Server(url) as restored, restored.client() as http:
        problem, agent = problem.via(http), agent.via(http)
        trail = agent.trail()
        assert [e["action"] for e in trail[: len(before)]] == [e["action"] for e in before]
        for earlier, entry in zip(before, trail, strict=False):
            # An order that arrived before the backup may have been added since.
            assert earlier["learned_at"] in (None, entry["learned_at"])
            assert entry == earlier or not earlier["learned_at"] or entry["events"]
        assert "after the backup" not in {entry["episode"] for entry in trail}
        assert problem.everything("/uploads")[: len(uploads)] == uploads
        assert agent.counts()["decisions"] == len(trail)
        assert assert_counts_equal_a_recount(url, agent.stored_id(url)) == agent.counts()["learned"]

        assert ok(agent.ask("open")) == opened | {"replayed": True}
        assert agent.act("open", 1) == second_step
        assert agent.tell("open", 1, reward=1) == "recorded"
        ok(problem.upload_file("later", "observation,action,reward\nnew,gift,1\n"), 201)
