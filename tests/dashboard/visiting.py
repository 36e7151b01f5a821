"""What the dashboard's tests do again and again."""

import html
import re
from contextlib import closing

from playwright.sync_api import expect

from ctpsrl.app.keys import Role, create_key
from ctpsrl.storage.sql.connect import open_database
from tests.support.calls import ProblemCalls, lines, ok

ADMIN_KEY = "an admin key; 100% for tests"
MARKUP = "<img src=x onerror=alert(1)>\"'&amp;{{7*7}}"
OWN_SITE = {"Sec-Fetch-Site": "same-origin"}
LAPTOP = {"width": 1280, "height": 800}
PHONE = {"width": 360, "height": 740}

expect.set_options(timeout=30_000)


def new_key(server, role, problem=None):
    with closing(open_database(server.database_url)) as database:
        return create_key(database, Role(role), problem, "")


def text_of(response, status=200):
    assert response.status_code == status, response.text
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())


def version_of(site, address):
    """The hidden field that the forms of an agent's page send."""
    return {"version": re.search(r'name="version" value="(\w+)"', site.get(address).text)[1]}


def headings(response):
    """The observations of a page, in its order."""
    assert response.status_code == 200, response.text
    return [html.unescape(label) for label in re.findall(r"<h3><bdi>(.*?)</bdi>", response.text)]


def diverse_logs(http, name, **changes):
    """Together, and only together, the datasets prove that `coupon` is best for `new`."""
    problem = ProblemCalls.declare(http, name, actions=["none", "coupon"], **changes)
    ok(problem.upload("people", lines("new", "coupon", 720, 180) + lines("new", "none", 20, 80)))
    ok(problem.upload("rule", lines("new", "none", 200, 800)))
    return problem


def choose(page, button, files):
    """Waits until the columns are shown anew."""
    with page.expect_response("**/preview*"):
        page.get_by_label(button).set_input_files(files)
    expect(page.locator("#columns > [role=status]")).to_have_count(0)


def choose_file(page, name, content):
    file = {"name": name, "mimeType": "application/octet-stream", "buffer": content}
    choose(page, "Choose files", file)


def match_columns(page, **fields):
    for column, field in fields.items():
        page.get_by_label(f"Read {column} as").select_option(label=field)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def submit(page, name):
    with page.expect_navigation():
        press(page, name)


def check_and_import(page):
    press(page, "Check the log")
    submit(page, "Import")
