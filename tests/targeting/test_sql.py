"""A policy's SQL gives the actions of `assign`, on DuckDB, SQLite and PostgreSQL."""

import sqlite3
from contextlib import closing
from dataclasses import replace

import duckdb
import numpy as np
import psycopg
import pyarrow as pa
import pytest

from ctpsrl.inference.segments.rules import Between
from ctpsrl.inference.targeting.cases import Clause
from ctpsrl.inference.targeting.formulas import Formula, Levels, Slope
from ctpsrl.inference.targeting.policy import Alternative, Input, Ranking, Rule, Rules
from ctpsrl.ingest.cases.sql import PolicyWriter
from ctpsrl.ingest.cases.sql_dialects import Standard
from ctpsrl.ingest.formats.engine import identifier
from tests.targeting import generated, shop

TYPES = {
    pa.float64(): "DOUBLE PRECISION",
    pa.float32(): "REAL",
    pa.int64(): "BIGINT",
    pa.decimal128(6, 2): "DECIMAL(6, 2)",
    pa.string(): "TEXT",
    pa.large_string(): "TEXT",
    pa.bool_(): "BOOLEAN",
}


class Database:
    def __init__(self, connection):
        self.connection = connection

    def load(self, table):
        run = self.connection.execute
        columns = ", ".join(f"{identifier(f.name)} {TYPES[f.type]}" for f in table.schema)
        run("DROP TABLE IF EXISTS cases")
        run(f"CREATE TABLE cases ({columns})")
        if isinstance(self.connection, duckdb.DuckDBPyConnection):
            return self.connection.from_arrow(table).insert_into("cases")
        # Python has no single-precision floats, and SQLite no decimals.
        inexact = pa.float32(), pa.decimal128(6, 2)
        values = (
            c.cast("string").cast("double") if c.type in inexact else c for c in table.columns
        )
        marks = ", ".join("?" * table.num_columns)
        marks = (
            marks.replace("?", "%s") if isinstance(self.connection, psycopg.Connection) else marks
        )
        rows = list(zip(*(each.to_pylist() for each in values), strict=True))
        return self.connection.cursor().executemany(f"INSERT INTO cases VALUES ({marks})", rows)

    def select(self, expression):
        query = f"SELECT {expression} FROM cases ORDER BY id"
        return [row[0] for row in self.connection.execute(query).fetchall()]


@pytest.fixture(scope="module", params=["duckdb", "sqlite", "postgresql"])
def database(request):
    if request.param == "postgresql":
        url = request.getfixturevalue("postgres").new_database()
        connection = psycopg.connect(url, autocommit=True)
    else:
        connection = {"duckdb": duckdb, "sqlite": sqlite3}[request.param].connect(":memory:")
    with closing(connection):
        yield Database(connection)


def writer(policy):
    return PolicyWriter(policy, generated.FIELDS, "standard")


@pytest.mark.parametrize(("form", "count"), [("rules", 30), ("model", 8)])
def test_generated_policies(database, form, count):
    database.load(cases := generated.table(250))
    seen = set()
    for seed in range(count):
        policy = getattr(generated.Policies(seed), form)()
        expected = generated.assigned(policy, cases)
        actions = database.select(writer(policy).action())
        assert actions == expected["action"].to_pylist(), seed
        seen.update(actions)
        if seed < 3:
            action = generated.ACTIONS[1]
            values = np.array(database.select(writer(policy).value(action)), float)
            np.testing.assert_allclose(values, expected[f"value_{action}"].to_numpy(), atol=1e-9)
    assert seen == {*generated.ACTIONS, None}


@pytest.mark.slow
def test_the_largest_models_are_within_the_engines_limits(database):
    database.load(cases := generated.table(20))
    policies = generated.Policies(1)
    many_actions = policies.model([*generated.ACTIONS, *map(str, range(94))], terms=1)
    policies.term = lambda _: Slope("price", -1.0, 3.0, 0.5, policies.amount())
    for policy in (many_actions, policies.model(generated.ACTIONS[:2], terms=1100)):
        expected = generated.assigned(policy, cases)["action"].to_pylist()
        assert database.select(writer(policy).action()) == expected


def test_a_column_may_have_the_name_of_a_function(database):
    cases, policy = generated.table(100), generated.Policies(1).model(generated.ACTIONS[:3], 2)
    by_observation = Formula(0.0, (Levels("observation", (("new", 5.0), ("NA", -5.0))),))
    options = Alternative(None, Formula()), Alternative("none", Formula(), by_observation)
    policy = replace(policy, choice=Ranking((*options, *policy.choice.options[-2:])))
    database.load(cases.rename_columns({"Customer Segment": "current_role"}))
    actions = database.select(
        PolicyWriter(policy, {"observation": ["current_role"]}, "standard").action()
    )
    assert actions == generated.assigned(policy, cases)["action"].to_pylist()


def test_each_formula_is_written_once():
    policy = generated.Policies(2).model()
    sql = writer(policy).action()
    for option in policy.choice.options[1:3]:
        assert sql.count(repr((option.gain or policy.effects[option.action]).constant)) == 1


@pytest.mark.parametrize("form", ["rules", "model"])
def test_fitted_policies(database, form):
    policy, cases = shop.fitted().policy(form), pa.table(shop.customers(400, seed=5))
    database.load(cases)
    actions = database.select(policy.sql())
    assert actions == [each["action"] for each in policy.assign(cases)]
    assert set(actions) == set(shop.ACTIONS)


def one_rule_on(column):
    policy = generated.Policies(0).rules()
    choice = Rules((Rule((Clause(column, Between(low=1)),), "a"),), "b")
    return writer(replace(policy, choice=choice, inputs=policy.inputs | {column: Input("number")}))


@pytest.mark.slow
def test_every_keyword_can_name_a_column(database):
    words = {
        word for (word,) in duckdb.sql("SELECT keyword_name FROM duckdb_keywords()").fetchall()
    }
    words |= {"current_date", "current_user", "localtime", "autoincrement", "raise", "rowid", "oid"}
    if isinstance(database.connection, psycopg.Connection):
        words |= {w for (w,) in database.connection.execute("SELECT word FROM pg_get_keywords()")}
    words = sorted(words)
    database.load(pa.table({"id": [0, 1]} | {word: [0, 5] for word in words}))
    dialect = Standard()
    for start in range(0, len(words), 100):
        some = [dialect.as_number(word, is_flag=False) for word in words[start : start + 100]]
        assert database.select(" + ".join(some)) == [0, 5 * len(some)]


def test_a_column_that_sqlite_lacks_is_not_taken_for_text():
    with closing(sqlite3.connect(":memory:")) as connection:
        (database := Database(connection)).load(pa.table({"id": [0], "Age": [3]}))
        assert database.select(one_rule_on("Age").action()) == ["a"]
        assert database.select(one_rule_on("Age now").action()) == ["no such column: Age now"]
        with pytest.raises(sqlite3.OperationalError, match="no such column: years"):
            database.select(one_rule_on("years").action())
