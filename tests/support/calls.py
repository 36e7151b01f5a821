"""Plain HTTP calls, so that tests of the service do not lean on the client library."""

from collections import Counter
from contextlib import closing

import sqlalchemy as sa

from ctpsrl.inference.counts import Table
from ctpsrl.storage.sql import tables
from ctpsrl.storage.sql.connect import open_database

FLAGS = "/ofrep/v1/evaluate/flags"
OFFERS = {
    "observations": ["new", "returning"],
    "actions": ["none", "coupon", "gift"],
    "reward": {"values": [0, 1]},
}


def ok(response, *statuses):
    assert response.status_code in (statuses or (200, 201)), response.text
    return response.json()


def refused(response, status, code):
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json()["code"] == code, response.text
    return response.json()["detail"]


def lines(observation, action, successes, failures):
    return [
        {"observation": observation, "action": action, "reward": reward, "count": count}
        for reward, count in ((1, successes), (0, failures))
        if count
    ]


class Resource:
    def __init__(self, http, path):
        self.http = http
        self.path = path

    def via(self, http):
        """The same resource through another server."""
        return type(self)(http, self.path)

    def get(self, suffix="", headers=None, **params):
        return self.http.get(self.path + suffix, params=params, headers=headers)

    def put(self, suffix="", **body):
        return self.http.put(self.path + suffix, json=body)

    def post(self, suffix, body):
        return self.http.post(self.path + suffix, json=body)

    def delete(self, suffix=""):
        return self.http.delete(self.path + suffix)

    def everything(self, suffix, **params):
        page = ok(self.get(suffix, **params))
        items = page["items"]
        while page["next"] is not None:
            page = ok(self.get(suffix, **params, cursor=page["next"]))
            items += page["items"]
        return items


class ProblemCalls(Resource):
    @classmethod
    def declare(cls, http, name, **changes):
        problem = cls(http, f"/v1/problems/{name}")
        ok(problem.put(**OFFERS | changes), 201)
        return problem

    def upload(self, dataset, rows, key=None):
        headers = {"Idempotency-Key": key} if key else {}
        params = {"dataset": dataset} if dataset else {}
        return self.http.post(self.path + "/logs", params=params, json=rows, headers=headers)

    def upload_file(self, dataset, content, **headers):
        headers = {"Content-Type": "text/csv", **headers}
        params = {"dataset": dataset} if dataset else {}
        return self.http.post(self.path + "/logs", params=params, content=content, headers=headers)

    def agent(self, name="a", **settings):
        agent = AgentCalls(self.http, f"{self.path}/agents/{name}")
        ok(agent.put(**settings), 201)
        return agent


class AgentCalls(Resource):
    def ask(self, episode, step=0, observation="new", **more):
        body = {"episode": episode, "step": step, "observation": observation, **more}
        return self.post("/decisions", body)

    def act(self, *arguments, **more):
        return ok(self.ask(*arguments, **more))["action"]

    def ask_many(self, episodes, step=0, observation="new", **more):
        body = [{"episode": e, "step": step, "observation": observation, **more} for e in episodes]
        return self.post("/decisions/batch", body)

    def act_many(self, *arguments, **more):
        return [item["action"] for item in ok(self.ask_many(*arguments, **more))["results"]]

    def evaluate(self, unit, observation="new", **more):
        _, _, _, problem, _, agent = self.path.split("/")
        context = {"targetingKey": unit, "observation": observation, **more}
        return self.http.post(f"{FLAGS}/{problem}:{agent}", json={"context": context})

    def flag(self, *arguments, **more):
        return ok(self.evaluate(*arguments, **more))

    def tell(self, episode, step=0, **outcome):
        """The item's status or, if it was rejected, its error code."""
        response = self.post("/transitions", [{"episode": episode, "step": step, **outcome}])
        [result] = ok(response, 200, 207)["results"]
        assert (response.status_code == 207) == (result["status"] == "rejected")
        return result["error"]["code"] if result["status"] == "rejected" else result["status"]

    def tell_many(self, episodes, rewards, step=0, **outcome):
        pairs = zip(episodes, rewards, strict=True)
        body = [{"episode": e, "step": step, "reward": r, **outcome} for e, r in pairs]
        return [item["status"] for item in ok(self.post("/transitions", body), 200)["results"]]

    def counts(self):
        return ok(self.get())["counts"]

    def trail(self, **params):
        return self.everything("/decisions", **params)

    def odds(self, observation="new", **params):
        [item] = ok(self.get("/policy", observation=observation, **params))["items"]
        return {each["action"]: each["probability"] for each in item["actions"]}

    def stored_id(self, database_url):
        _, _, _, problem, _, agent = self.path.split("/")
        query = sa.select(tables.agents.c.id).join(tables.problems)
        named = query.where(tables.problems.c.name == problem, tables.agents.c.name == agent)
        return select(database_url, named)[0].id


def select(database_url, query):
    with closing(open_database(database_url)) as database, database.read() as connection:
        return connection.execute(query).all()


def execute(database_url, statement):
    with closing(open_database(database_url)) as database:
        database.write(lambda connection: connection.exec_driver_sql(statement).close())


def rows_of(database_url, table, agent_id):
    return select(database_url, sa.select(table).where(table.c.agent_id == agent_id))


def assert_counts_equal_a_recount(database_url, agent_id):
    """For a problem whose rewards are 0 and 1. Returns the number of rewards learned."""
    recount = Counter()
    for row in rows_of(database_url, tables.decisions, agent_id):
        if row.learned_at is not None:
            recount[Table.REWARDS, row.observation, row.action, int(row.learned_reward)] += 1
        if row.learned_following is not None:
            recount[Table.TRANSITIONS, row.observation, row.action, row.learned_following] += 1
            if row.learned_reward:
                recount[
                    Table.TRANSITION_REWARDS, row.observation, row.action, row.learned_following
                ] += 1
                recount[Table.TRANSITION_SQUARES, row.observation, row.action, 0] += 1
    stored = {
        (row.kind, row.observation, row.action, row.outcome): row.weight
        for row in rows_of(database_url, tables.live_counts, agent_id)
    }
    assert stored == recount
    return sum(count for cell, count in recount.items() if cell[0] == Table.REWARDS)
