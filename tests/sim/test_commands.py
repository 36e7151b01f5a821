import csv
import re
import signal
import subprocess
import sys
from contextlib import contextmanager

import httpx
import pytest
from matplotlib.image import imread

from ctpsrl_client import Client, CtpsrlError
from ctpsrl_sim.agents import PAPER_AGENTS
from ctpsrl_sim.connection import temporary_service
from ctpsrl_sim.domains import PAPER_DOMAINS
from tests.support import Server, clean_environment, eventually, run_ctpsrl

pytestmark = pytest.mark.slow

KEY = "a-key-that-is-long-enough"
SHORT = ("--episodes", "2", "--seeds", "2")
ENDLESS = ("simulate", "simpson", "--episodes", "1000000")


def lines_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def is_picture(path):
    return imread(path).std() > 0.05


@contextmanager
def running(*arguments, cwd, **environment):
    command = [sys.executable, "-m", "ctpsrl", *arguments]
    with subprocess.Popen(
        command,
        env=clean_environment(**environment),
        cwd=cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        # A test run in the background inherits an ignored Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("temporary")


@pytest.fixture(scope="module")
def users_service(tmp_path_factory):
    """It has a key, and a problem with a domain's name."""
    database = tmp_path_factory.mktemp("users") / "ctpsrl.db"
    with (
        Server(str(database), CTPSRL_ADMIN_KEY=KEY) as server,
        Client(server.url, api_key=KEY) as client,
    ):
        client.problem("simpson").put(actions=["theirs", "too"], reward={"values": [0, 1]})
        yield client


def test_the_demo_shows_bounds_and_regret_and_keeps_serving_until_ctrl_c(
    users_service, tmp_path, scratch
):
    theirs = {
        "CTPSRL_DATABASE_URL": f"sqlite:///{tmp_path / 'theirs.db'}",
        "CTPSRL_ADMIN_KEY": KEY,
        "CTPSRL_URL": users_service.url,
    }
    with running("demo", "--keep", cwd=tmp_path, TMPDIR=str(scratch), **theirs) as demo:
        shown = ""
        while not (address := re.search(r"Dashboard: (\S+)/\n", shown)):
            shown += (line := demo.stdout.readline())
            assert line, shown
        with Client(address[1]) as client:
            assert [each["name"] for each in client.problems()] == ["riverswim"]
            assert len(client.problem("riverswim").agents()) == 3
        assert "riverswim" in httpx.get(f"{address[1]}/", follow_redirects=True).text
        demo.send_signal(signal.SIGINT)
        assert demo.wait(60) == 0
    with pytest.raises(httpx.ConnectError):
        httpx.get(address[1])
    assert [*tmp_path.iterdir(), *scratch.iterdir()] == []

    bars = re.findall(r"(left|right) +(\S+) +[█·┃]{25} +(\S+) to (\S+) +(\S+)", shown)
    assert [log for _, log, *_ in bars] == ["first", "uniform-coverage", "intersection"] * 2
    assert all(float(low) <= float(truth) <= float(high) for *_, low, high, truth in bars)
    assert "alone: undecided. With both logs: `right` is proven best." in shown
    regret = {name: float(mean) for name, mean in re.findall(r"(\S+) +[█·]+ +(\S+) ±", shown)}
    assert regret["both-logs"] < regret["no-logs"]


def test_reproduce_saves_both_figures(users_service, tmp_path):
    settings = {"CTPSRL_URL": users_service.url, "CTPSRL_API_KEY": KEY}
    done = run_ctpsrl("reproduce", *SHORT, "--first-seed", "8", cwd=tmp_path, **settings)
    assert done.returncode == 0, done.stderr
    results = tmp_path / "results"
    assert is_picture(results / "figure5.png")
    assert is_picture(results / "figure7.png")
    assert len(lines_of(results / "figure5.csv")) == 6 * 2 * 3
    assert sorted(tuple(line.values())[:4] for line in lines_of(results / "figure7.csv")) == sorted(
        (domain, agent, seed, episode)
        for domain in PAPER_DOMAINS
        for agent in PAPER_AGENTS
        for seed in "89"
        for episode in "12"
    )
    assert done.stdout.count("CT-PSRL-2-UC < U-PSRL") == 3
    assert [each["name"] for each in users_service.problems()] == ["simpson"]


def test_simulate_gives_the_same_on_its_temporary_service_and_on_the_users(users_service, tmp_path):
    before = users_service.problems()
    command = "simulate", "simpson", "--episodes", "30", "--seeds", "2", "--agent", "u-psrl,default"
    marked_up = "[bold]own[/red]"
    own = run_ctpsrl(*command, "--out", marked_up, cwd=tmp_path, PYTHONIOENCODING="ascii")
    theirs = run_ctpsrl(*command, "--url", users_service.url, cwd=tmp_path, CTPSRL_API_KEY=KEY)
    assert (own.returncode, theirs.returncode) == (0, 0), own.stderr + theirs.stderr
    assert f"Saved {marked_up}/simpson.csv" in own.stdout
    lines = lines_of(tmp_path / "results" / "simpson.csv")
    assert lines == lines_of(tmp_path / marked_up / "simpson.csv")
    assert is_picture(tmp_path / "results" / "simpson.png")
    totals = [float(line["regret"]) for line in lines if line["agent"] == "U-PSRL"]
    assert float(re.search(r"U-PSRL +none +(\S+) ±", theirs.stdout)[1]) == pytest.approx(
        sum(totals) / 2, abs=0.006
    )
    assert users_service.problems() == before


def test_simulate_runs_a_domain_with_features_and_episodes(users_service, tmp_path):
    before, service = users_service.problems(), ("--url", users_service.url)
    command = "simulate", "CartPole", *SHORT, "--agent", "default-no-logs", *service
    done = run_ctpsrl(*command, cwd=tmp_path, CTPSRL_API_KEY=KEY)
    assert done.returncode == 0, done.stderr
    assert "The best policy earns 100 an episode." in done.stdout
    lines = lines_of(tmp_path / "results" / "cartpole.csv")
    assert [float(line["reward"]) + float(line["regret"]) for line in lines] == [100] * 4
    assert is_picture(tmp_path / "results" / "cartpole.png")
    assert users_service.problems() == before


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_run_deletes_its_problems(users_service, tmp_path, stop):
    before = users_service.problems()
    with running(*ENDLESS, "--url", users_service.url, cwd=tmp_path, CTPSRL_API_KEY=KEY) as run:
        eventually(lambda: len(users_service.problems()) > len(before))
        run.send_signal(stop)
        assert "Traceback" not in run.communicate(timeout=60)[0]
    assert run.returncode != 0
    assert users_service.problems() == before


def test_a_killed_program_leaves_no_service_and_no_database(scratch):
    program = (
        "from ctpsrl_sim.connection import temporary_service\n"
        "with temporary_service() as client: print(client.url, flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", program],
        env=clean_environment(TMPDIR=str(scratch)),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        url = process.stdout.readline().strip()
        assert list(scratch.glob("*/ctpsrl.db"))
        process.kill()
    eventually(lambda: not list(scratch.iterdir()))
    with pytest.raises(httpx.ConnectError):
        httpx.get(url)


def test_a_service_that_cannot_start_gives_its_cause(tmp_path, monkeypatch):
    (tmp_path / "uvicorn.py").write_text("raise SystemExit('uvicorn is broken')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with (
        pytest.raises(CtpsrlError, match=r"did not start\. uvicorn is broken"),
        temporary_service(),
    ):
        pass


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["[red]lake"], "riverswim, modelwin"),
        (["duning"], "desk, dunning, cartpole"),
        (["simpson", "--out", "a-file/below"], "Try another --out"),
        (["simpson", "--seeds", "0"], "--seeds"),
        (["simpson"], "key"),
    ],
)
def test_bad_input_gets_its_cause(users_service, tmp_path, arguments, cause):
    (tmp_path / "a-file").touch()
    done = run_ctpsrl("simulate", *arguments, cwd=tmp_path, CTPSRL_URL=users_service.url)
    assert done.returncode != 0
    assert cause in done.stderr
    assert "Traceback" not in done.stderr
