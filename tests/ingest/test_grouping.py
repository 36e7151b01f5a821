"""The queries that docs/how-to/use-spark-and-sql.md gives for a warehouse."""

import re
from pathlib import Path

import duckdb
import pytest

from ctpsrl.ingest import Format
from tests.ingest.reading import Read, problem_of

PAGE = Path(__file__).parents[2] / "docs/how-to/use-spark-and-sql.md"
QUERIES = re.findall(r"```sql\n(.*?)```", PAGE.read_text(), re.DOTALL)
# Steps start anywhere, and some lines, rewards and flags are missing.
LOGS = """CREATE TABLE logs AS SELECT
    i // 4 AS episode, i % 4 + i // 4 % 3 AS step,
    ['a', 'b', 'c'][1 + i * i % 7 % 3] AS observation,
    ['x', 'y'][1 + i % 5 % 2] AS action, nullif(i % 11 % 3, 2) AS reward,
    CASE WHEN i % 8 = 3 THEN true END AS terminated
    FROM range(2000) AS t(i) WHERE i % 13 > 0"""


@pytest.mark.parametrize(("query", "horizon"), [*zip(QUERIES, (1, 3), strict=True)], ids=["1", "3"])
def test_grouped_lines_give_the_counts_of_the_whole_log(tmp_path, query, horizon):
    def read(sql):
        connection.sql(sql).write_parquet(str(file := tmp_path / "log.parquet"))
        return Read(file.read_bytes(), problem_of(horizon=horizon), Format.PARQUET)

    with duckdb.connect() as connection:
        connection.execute(LOGS)
        whole, grouped = read("FROM logs"), read(query)
    assert grouped.rows == whole.rows == 1846
    assert (grouped.rewards, grouped.transitions) == (whole.rewards, whole.transitions)
