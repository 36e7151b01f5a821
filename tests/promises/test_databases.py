"""The keys, imported files and reward windows that a release stored work with today's code."""

import gzip
import json

import pytest
import xlsxwriter

from tests.production import test_upgrades as upgrades
from tests.production.schemas import record
from tests.promises.releases import TODAY
from tests.support import Server
from tests.support.calls import ProblemCalls

pytestmark = pytest.mark.slow

HEADER = ("observation", "action", "reward")
ROWS = [("new", "none", 0), ("new", "coupon", 1), ("déjà vu", "coupon", 0.5)]


def write_files(folder):
    text = "".join(",".join(map(str, row)) + "\n" for row in (HEADER, *ROWS))
    (folder / "packed.csv.gz").write_bytes(gzip.compress(text.encode()))
    (folder / "wide.csv").write_text(text, "utf-16")
    lines = (json.dumps(dict(zip(HEADER, row, strict=True))) for row in ROWS)
    (folder / "events.ndjson").write_text("\n".join(lines))
    with xlsxwriter.Workbook(folder / "book.xlsx") as book:
        sheet = book.add_worksheet("Log")
        for number, row in enumerate((HEADER, *ROWS)):
            sheet.write_row(number, 0, row)
    return ["packed.csv.gz", "wide.csv", "events.ndjson", "book.xlsx"]


def make_keys(release, database, folder):
    """Create a key for serving one problem, and a key that is revoked."""

    def keys(*arguments):
        return release.run("ctpsrl", "keys", *arguments, "--database", database, cwd=folder).strip()

    made = (
        keys("create", "--role", "serve", "--problem", "visits"),
        keys("create", "--role", "admin"),
    )
    keys("revoke", 2)
    return made


def test_a_released_database_goes_on_working(release, database_url, request, tmp_path):
    importing = ["ctpsrl", "import", *write_files(tmp_path), "--problem", "files", "--yes"]
    admin = {"CTPSRL_ADMIN_KEY": record.ADMIN_KEY}

    def import_files(checkout, server):
        checkout.run(*importing, "--url", server.url, cwd=tmp_path, CTPSRL_API_KEY=record.ADMIN_KEY)

    release.run("ctpsrl", "migrate", "--database", database_url, cwd=tmp_path)
    keys = make_keys(release, database_url, tmp_path)
    cluster = None if database_url.startswith("sqlite") else request.getfixturevalue("postgres")
    with (
        release.start_server(database_url, **admin) as server,
        server.client(record.ADMIN_KEY) as http,
    ):
        record.add_visits(http)
        record.add_prices(http)
        import_files(release, server)
        answers = record.answers(http)

    # A copy tells what the release would have served next in the open episodes.
    copy = cluster.new_database() if cluster else f"sqlite:///{tmp_path / 'copy.db'}"
    upgrades.load(copy, "\n".join(record.dump(database_url, cluster)))
    with (
        release.start_server(copy, **admin) as server,
        server.client(record.ADMIN_KEY) as http,
    ):
        later_actions = record.later_actions(http)

    with Server(database_url, **admin) as server, server.client(record.ADMIN_KEY) as http:
        upgrades.assert_goes_on_working(server, http, answers, later_actions, keys)
        for checkout in (TODAY, release):
            import_files(checkout, server)
        uploads = ProblemCalls(http, "/v1/problems/files").everything("/uploads")
        assert [each["rows"] for each in uploads] == [len(ROWS)] * 4
    upgrades.assert_schema_is_todays(database_url)
