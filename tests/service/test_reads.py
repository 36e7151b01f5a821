"""Reading an agent changes neither it nor the database."""

import sqlalchemy as sa

from ctpsrl.storage.sql import tables
from tests.support import Server
from tests.support.calls import ProblemCalls, lines, ok, select


def test_reads_write_nothing(database_url):
    def everything():
        return {t.name: select(database_url, sa.select(t)) for t in tables.metadata.sorted_tables}

    with Server(database_url) as server, server.client() as http:
        problem = ProblemCalls.declare(http, "offers")
        ok(problem.upload("d", lines("new", "gift", 900, 100)))
        agent = problem.agent(seed=1)
        agent.act_many(range(200), allowed=["gift"])
        agent.tell_many(range(15), [0] * 15)
        before = everything()
        assert ok(agent.get())["released"], "what the next draw would do is shown"
        reads = [agent.get(each) for each in ("/policy", "/decisions", "/snapshot")]
        reads += [problem.get(each) for each in ("/agents", "/report", "/bounds")]
        reads += [http.get(f"/problems/offers/{each}") for each in ("agents/a", "bounds", "logs")]
        assert {each.status_code for each in reads} == {200}
        assert everything() == before

        agent.tell_many(range(15, 200), [1] * 185)
        agent.act("next")
        assert not ok(agent.get())["released"]
