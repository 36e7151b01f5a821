"""The commands and examples in the manual of version 0.2.0 work with today's service.

Each page gets a fresh problem named `offers`, and the files that its commands name.
"""

import json
import re
import shlex
import shutil
import zipfile

import pytest

from tests.promises.conftest import for_releases
from tests.promises.releases import TODAY, check_out
from tests.promises.test_documented import ADDRESS, LOG, blocks
from tests.support import Server, require
from tests.support.calls import AgentCalls, ProblemCalls, ok

pytestmark = [pytest.mark.slow, for_releases("0.2.0")]

FILES = {
    "offers.csv": LOG,
    "agents.csv": LOG + "new,coupon,1\n",
    "staff.csv": LOG.replace("reward", "clicked"),
    "part-0.csv": "episode,observation,action\n1,new,none\n",
    "part-1.csv": "episode,observation,action\n2,new,coupon\n",
    "sales.csv": "episode,reward\n2,1\n",
    "unload/0000_part_00": "new,none,0\nreturning,coupon,1\nnew,coupon,1\nnew,none,1\n",
    "decisions.csv": "id,observation,action\n1,new,none\n2,new,coupon\n",
    "orders.csv": "id,observation,action,amount\n2,new,coupon,1\n",
    "served.csv": "observation,action,reward,action_prob\nnew,none,0,0.5\nnew,coupon,1,0.5\n",
    "mailing.csv": "action,visit,recency,history,channel,region\na,0,1,9.5,web,1\nb,1,2,3,shop,2\n",
}
STAFF = [
    {"observation": "new", "action": action, "reward": reward, "age": age, "country": "FR"}
    for action, reward, age in [("none", 0, 30), ("coupon", 1, 50)]
]
# The rows of each dataset after a page's commands, beside the two of `staff` that it starts with.
ROWS_AFTER = {
    "README.md": {"offers": 2},
    "docs/api.md": {"rule": 30, "staff": 7, "web": 2},
    "docs/comparisons.md": {},
    "docs/files.md": {"unload": 4},
    "docs/importing.md": {"orders": 1},
    "docs/logs.md": {"agents": 3, "decisions": 2, "served": 2},
    "docs/segments.md": {},
}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """A server of this module's own, since the pages choose the names of their problems."""
    database = str(tmp_path_factory.mktemp("pages") / "ctpsrl.db")
    with Server(database) as server, server.client() as http:
        yield server.url, http


@pytest.fixture
def offers(service):
    _, http = service
    problem = ProblemCalls.declare(
        http, "offers", features={"age": "number", "country": "category"}
    )
    ok(problem.upload("staff", STAFF))
    yield problem
    for name in ("offers", "mailing"):
        http.delete(f"/v1/problems/{name}")


@pytest.fixture
def ctpsrl(installed, service, tmp_path):
    """A function that runs a command line among the example files, and returns its output."""
    (tmp_path / "unload").mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        archive.writestr("log.csv", "observation,action,reward\n" + "returning,none,1\n" * 3)

    def run(line):
        words = shlex.split(line, comments=True)
        return installed.run(*words, cwd=tmp_path, CTPSRL_URL=service[0])

    return run


def command_lines(page):
    # `serve` never ends, and one page has it listen beyond loopback.
    scripts = "".join(code for _, code in blocks(page, "sh"))
    return re.findall(r"^ctpsrl (?!serve).*", scripts, re.MULTILINE)


@pytest.mark.parametrize("page", ROWS_AFTER)
def test_the_commands_of_a_page(release, page, ctpsrl, offers, service, tmp_path):
    require(shutil.which("curl"), "curl is not installed")
    for _, code in blocks(release.page(page), "sh"):
        if f"{ADDRESS}/v1/" in code:
            TODAY.run("bash", "-ec", code.replace(ADDRESS, service[0]), cwd=tmp_path)
    for line in command_lines(release.page(page)):
        ctpsrl(line)
    rows = {each["name"]: each["rows"] for each in offers.everything("/datasets")}
    assert rows == {"staff": 2} | ROWS_AFTER[page]


def test_the_other_commands_are_those_of_0_1_0(release):
    """The test of that version's pages runs them."""
    pages = {f"docs/{path.name}" for path in release.folder.glob("docs/*.md")}
    for page in pages - {*ROWS_AFTER, "docs/tutorial.md"}:
        for line in command_lines(release.page(page)):
            assert line in check_out("0.1.0", release.folder.parent).page(page)


@pytest.mark.parametrize("installed", ["today"], indirect=True)
def test_the_commands_named_in_sentences(release, ctpsrl, offers, tmp_path):
    ctpsrl("ctpsrl import offers.csv --problem offers --gamma 2")
    assert ok(offers.get("/datasets/offers"))["gamma"] == 2
    ctpsrl("ctpsrl declare offers offers --gamma none")
    assert ok(offers.get("/datasets/offers"))["gamma"] is None
    assert json.loads(ctpsrl("ctpsrl report offers --gamma 2 --json"))["gamma"] == 2
    assert json.loads(ctpsrl("ctpsrl compare offers coupon none --sequential --json"))["sequential"]
    ctpsrl("ctpsrl compare offers coupon none --html page.html")
    assert "coupon" in (tmp_path / "page.html").read_text("utf-8")

    ctpsrl("ctpsrl launch offers a --default-action none --retire gift --retire coupon")
    ctpsrl("ctpsrl launch offers a --bring-back coupon")
    agent = AgentCalls(offers.http, f"{offers.path}/agents/a")
    assert ok(agent.get())["retired"] == ["gift"]
    assert agent.act("visit-17", unit="customer-17") == "none"
    ctpsrl("ctpsrl erase offers --unit customer-17")
    assert [each["unit"] for each in agent.trail()] == [None]


def test_the_python_examples(release, installed, service, tmp_path):
    # The release's library has no service to be tested against.
    options = ["--library"] if installed is TODAY else []
    ran = installed.run_program(
        "examples", release.folder, *options, cwd=tmp_path, CTPSRL_URL=service[0]
    )
    assert ran == {"client": 11, "library": 11 if options else 0}
