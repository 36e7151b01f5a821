"""The commands and examples in a release's manual work with today's service.

Each runs with today's code, and with the release's as a user who has not upgraded would run it.
"""

import gzip
import re
import shlex
import shutil
from contextlib import ExitStack

import pytest

from tests.promises.conftest import for_releases
from tests.promises.releases import TODAY
from tests.support import Server, require
from tests.support.calls import ProblemCalls, ok

pytestmark = pytest.mark.slow

ADDRESS = "http://127.0.0.1:8000"
# The pages on containers and benchmarks are left out, as they reach beyond the test's folder.
FIRST_PAGES = ["README.md"]
FIRST_PAGES += [f"docs/{page}.md" for page in ("api", "client", "domains", "logs", "operations")]
BRIEF = "--episodes", "3", "--seeds", "1"
LOG = "observation,action,reward\nnew,none,0\nreturning,coupon,1\n"


def blocks(page, language=r"\w+"):
    return re.findall(rf"```({language})\n(.*?)```", page, re.DOTALL)


def test_the_tutorial(release, installed, tmp_path):
    require(shutil.which("curl"), "curl is not installed")
    (tmp_path / "examples").symlink_to(release.folder / "examples")
    folder, settings, output = tmp_path, {}, ""
    with ExitStack() as stack:
        if installed is release:
            # Given no service, the release's commands would start their own.
            server = stack.enter_context(Server(str(tmp_path / "today.db")))
            settings["CTPSRL_URL"] = server.url
        for language, code in blocks(release.page("docs/tutorial.md"), "sh|python"):
            if code == "ctpsrl serve\n":
                if installed is TODAY:
                    server = stack.enter_context(Server(str(folder / "ctpsrl.db")))
                continue
            code = code.replace(ADDRESS, server.url) if ADDRESS in code else code
            if language == "python":
                (folder / "live.py").write_text(code)
                if "sys.argv" in code:
                    continue  # Later blocks run it, with a number of callers.
                code = "python live.py"
            code = code.replace("live.py 3000", "live.py 100")
            shown, folder = installed.run_script(code, folder, **settings)
            output += shown
        with server.client() as http:
            problem = ProblemCalls(http, "/v1/problems/travel")
            datasets = {
                d["name"]: (d["rows"], d["confounded"]) for d in problem.everything("/datasets")
            }
            assert ok(problem.get("/report"))["summary"]["ruled_out"] >= 2
            lift = problem.get("/agents/phone/lift").json()
    assert datasets == {"agents": (20_000, True), "old-rule": (20_000, False)}
    if release.version == "0.1.0":
        assert '{"observation":"solo","lower":0.1' in output
        assert "business: mostly upgrade" in output
    else:
        # The tutorial ends at 100% with `halt_on_harm`, which holds 5% back.
        assert [each["traffic"] for each in lift["traffic_history"]] == [0, 0.1, 0.95]
        assert all(arm["episodes"] for arm in lift["arms"].values())
        assert '"probability":' in output
    assert (folder / "report.png").exists()


def documented_scripts(release):
    """Yield each program, each block that calls the API, and each command line by itself."""
    for page in FIRST_PAGES:
        for language, code in blocks(release.page(page), "sh|python"):
            if language == "python":
                yield "python", "-c", code
            elif f"{ADDRESS}/v1/" in code:
                yield "bash", "-ec", code
            else:
                # `serve` never ends, and one page has it listen beyond loopback.
                for line in re.findall(r"^ctpsrl (?!serve).*", code, re.MULTILINE):
                    brief = BRIEF if line.startswith("ctpsrl simulate") else ()
                    yield *shlex.split(line, comments=True), *brief


@for_releases("0.1.0")
def test_the_other_pages_of_0_1_0(release, installed, tmp_path):
    require(shutil.which("curl"), "curl is not installed")
    (tmp_path / "offers.csv").write_text(LOG)
    (tmp_path / "agents.csv").write_text(LOG + "new,coupon,1\n")
    (tmp_path / "agents.csv.gz").write_bytes(
        gzip.compress(LOG.replace("reward", "clicked").encode())
    )
    with Server(str(tmp_path / "today.db")) as server, server.client() as http:
        for *program, code in [*documented_scripts(release), ("ctpsrl", "migrate")]:
            code = code.replace(ADDRESS, server.url)
            installed.run(*program, code, cwd=tmp_path, CTPSRL_URL=server.url)
        problem = ProblemCalls(http, "/v1/problems/offers")
        rows = {each["name"]: each["rows"] for each in problem.everything("/datasets")}
        learned = {a["name"]: a["counts"]["learned"] for a in problem.everything("/agents")}
    assert rows == {"offers": 2, "rule": 30, "agents": 5}
    assert learned == {"web": 1, "live": 1}
    assert {path.name for path in tmp_path.glob("results/*.png")} == {
        "riverswim.png",
        "simpson.png",
    }
    assert "checkout" in installed.run("ctpsrl", "keys", "list", cwd=tmp_path)
