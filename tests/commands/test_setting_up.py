"""A mistake in the set-up gets one sentence with its remedy, shows no secret, and makes no file."""

import os
import re
import socket
import sqlite3
from pathlib import Path

import psycopg
import pytest

from tests.support import free_port, run_ctpsrl
from tests.support.calls import execute

SECRET = "hunter2"


def assert_one_sentence(said, remedy):
    assert re.fullmatch(r"Error: [^\n]+\.\n?", said), said
    assert not re.search(r"\. [A-Z]", said), said
    assert remedy in said
    assert SECRET not in said


@pytest.mark.parametrize("command", [["migrate"], ["keys", "list"], ["report", "offers"]])
@pytest.mark.parametrize(
    ("location", "remedy"),
    [
        (f"host=127.0.0.1 dbname=ctpsrl password={SECRET}", "write it as postgresql://"),
        ("dbname=ctpsrl", "write it as postgresql://"),
        (f"Server=localhost;Database=ctpsrl;Pwd={SECRET}", "write it as postgresql://"),
        (f"ctpsrl:{SECRET}@localhost/ctpsrl", "whole URL"),
        ("localhost:5432", "whole URL"),
        ("postgresql:/localhost/ctpsrl", "whole URL"),
        ("sqlite:ctpsrl.db", "whole URL"),
        (":memory:", "whole URL"),
        ("${DATABASE_URL}", "give its value"),
        (f'"postgresql://ctpsrl:{SECRET}@localhost/ctpsrl"', "no quotes"),
        (f"jdbc:postgresql://localhost/ctpsrl?password={SECRET}", "write sqlite:///FILE"),
        (f"postgresql://ctpsrl:my@{SECRET}@localhost/ctpsrl", "%40"),
    ],
)
def test_what_is_no_database_url(ctpsrl, command, location, remedy):
    assert_one_sentence(ctpsrl(*command, "--database", location, fails=True).raw, remedy)
    assert not list(Path().iterdir())


@pytest.mark.parametrize("file", ["day=1/a.db", "me@work.db", "at 10:30.db", "host.db"])
def test_an_odd_name_is_still_a_file(ctpsrl, file):
    Path(file).parent.mkdir(exist_ok=True)
    ctpsrl("migrate", "--database", file)
    assert Path(file).is_file()


def test_mistakes_with_sqlite(ctpsrl, monkeypatch):
    def refuses(location, remedy):
        assert_one_sentence(ctpsrl("migrate", "--database", location, fails=True).raw, remedy)

    Path("log.csv").write_text("action,reward\n" * 100)
    refuses("absent/ctpsrl.db", "create it")
    refuses(".", "name a file")
    refuses("log.csv", "not a SQLite database")
    execute("theirs.db", "CREATE TABLE policies (theirs INTEGER)")
    refuses("theirs.db", "one of its own")
    with monkeypatch.context() as patch:
        # Root may write anywhere, and the tests may run as root.
        patch.setattr(os, "access", lambda *_: False)
        refuses("ctpsrl.db", "mount a volume")
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    refuses("ctpsrl.db", "use a newer Python")
    assert not Path("ctpsrl.db").exists()


def test_mistakes_with_postgresql(ctpsrl, postgres, monkeypatch):
    def refuses(location, remedy):
        assert_one_sentence(ctpsrl("migrate", "--database", location, fails=True).raw, remedy)

    monkeypatch.delenv("PGPASSWORD", raising=False)
    url = postgres.new_database()
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("CREATE USER guarded PASSWORD 'right'")
        connection.execute("CREATE DATABASE unencoded ENCODING SQL_ASCII TEMPLATE template0")
        connection.execute("CREATE DATABASE western ENCODING WIN1252 TEMPLATE template0")
        connection.execute("REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    refuses(url.replace("ctpsrl@", f"guarded:{SECRET}@"), "refused the user or the password")
    refuses(url.replace("ctpsrl@", "guarded@"), "set PGPASSWORD")
    refuses(url.replace("ctpsrl@", "guarded:right@"), "the database's owner")
    refuses(url.replace("ctpsrl@", f"nobody:{SECRET}@"), "`createuser`")
    refuses(url.replace("ctpsrl@", f"barred:{SECRET}@"), "pg_hba.conf")
    refuses(url.replace(f":{postgres.port}/", f":{free_port()}/"), "start it")
    refuses(postgres.url("absent"), "`createdb`")
    refuses(postgres.url("unencoded"), "--encoding UTF8")
    refuses(postgres.url("western"), "--encoding UTF8")
    refuses(
        f"postgresql://ctpsrl:{SECRET}@127.0.0.1:{free_port()},127.0.0.1:{free_port()}/x",
        "start it",
    )
    refuses(f"{url}?sslmode=require", "offers no TLS")
    refuses(f"{url}?ssl=true", '"ssl"')
    refuses(f"{url}?options=-cdefault_transaction_read_only%3Don", "name the primary")
    execute(url, "CREATE TABLE policies (theirs INTEGER)")
    refuses(url, "one of its own")


def test_a_port_in_use(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        run = run_ctpsrl("serve", "--port", taken.getsockname()[1], cwd=tmp_path)
    assert (run.returncode, run.stdout) == (1, "")
    assert_one_sentence(run.stderr, "another --port")


def test_a_path_prefix_that_is_no_path(ctpsrl, monkeypatch):
    monkeypatch.setenv("CTPSRL_PATH_PREFIX", "https://localhost/ctpsrl")
    assert_one_sentence(ctpsrl("serve", fails=True).raw, "CTPSRL_PATH_PREFIX: Give a path")
