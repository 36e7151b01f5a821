"""What only the library does with a log."""

import threading
import warnings

import pandas as pd
import pytest

import ctpsrl
from ctpsrl.ingest.uploads import incoming
from tests.library.traffic import declaration, log

FRAME = pd.DataFrame(
    {"who": ["new", "back", "new"], "offer": ["none", "gift", "gift"], "paid": [0, 7.5, 2]}
)
COLUMNS = {"observation": "who", "action": "offer", "reward": "paid"}


def test_a_problem_is_proposed_from_a_log_and_its_range_is_announced():
    with pytest.warns(UserWarning, match="from 0 to 7.5") as caught:
        problem = ctpsrl.Problem.from_logs(FRAME, dataset="staff", columns=COLUMNS, goal="min")
    assert [each.filename for each in caught] == [__file__]
    info = problem.get()
    assert (info["observations"], info["actions"]) == (["back", "new"], ["gift", "none"])
    assert (info["reward"], info["goal"]) == ({"min": 0, "max": 7.5}, "min")
    assert problem.upload(FRAME, dataset="staff", columns=COLUMNS)["duplicate"]


def test_what_is_stated_is_kept_and_needs_no_warning():
    stated, lines = {"min": 0, "max": 50}, iter(FRAME.to_dict("records"))
    with warnings.catch_warnings(action="error", category=UserWarning):
        problem = ctpsrl.Problem.from_logs(lines, dataset="d", columns=COLUMNS, reward=stated)
    assert (problem.get()["reward"], problem.datasets()[0]["rows"]) == (stated, 3)


def test_a_proposal_refuses_likely_typos():
    frame = FRAME.assign(offer=["none", "Gift", "gift"])
    options = {"dataset": "d", "columns": COLUMNS, "reward": {"min": 0, "max": 9}}
    with pytest.raises(ctpsrl.RefusedError, match="look alike"):
        ctpsrl.Problem.from_logs(frame, **options)
    with pytest.raises(ctpsrl.RefusedError, match="dataest"):
        ctpsrl.Problem.from_logs(frame, **options, dataest="d")
    allowed = ctpsrl.Problem.from_logs(frame, **options, allow_similar_labels=True)
    assert len(allowed.get()["actions"]) == 3


def test_a_receipts_warnings_are_seen_by_a_caller_who_ignores_it():
    problem = ctpsrl.Problem(**declaration())
    problem.upload(pd.DataFrame(log(1)), dataset="d")
    with pytest.warns(UserWarning, match="count twice"):
        problem.upload(pd.DataFrame(log(1)), dataset="e")


def test_agents_decide_while_a_log_is_read(monkeypatch):
    problem, read, decided = ctpsrl.Problem(**declaration()), incoming.read_log, []
    agent = problem.agent()

    def read_after_a_decision(*arguments):
        thread = threading.Thread(target=lambda: decided.append(agent.decide("new")), daemon=True)
        thread.start()
        thread.join(120)
        assert decided
        return read(*arguments)

    monkeypatch.setattr(incoming, "read_log", read_after_a_decision)
    assert problem.upload(log(1), dataset="d")["rows"] == 600


def test_advice_is_spelled_as_the_call_takes_it():
    problem = ctpsrl.Problem(actions=["none", "gift"], reward={"min": 0, "max": 900})
    with pytest.raises(ctpsrl.RefusedError, match=r'`columns=\{"action": "COLUMN"\}`'):
        problem.upload(FRAME, dataset="d")
    totals = pd.DataFrame({"action": ["none", "gift"], "count": [900, 800], "clicks": [30, 90]})
    with pytest.warns(UserWarning, match="looks like the total") as caught:
        problem.upload(totals, dataset="d", columns={"reward": "clicks"})
    for advice in ('columns={"reward_sum": "clicks"}', 'columns={"reward_sum": []}', '{"min": MIN'):
        assert advice in str(caught[0].message)


def test_the_encoding_that_a_warning_advises_can_be_stated(remote, tmp_path):
    file = tmp_path / "log.csv"
    file.write_bytes("action,reward\nда,1\nнет,0\n".encode("cp1251"))  # noqa: RUF001
    stated = {"actions": ["да", "нет"], "reward": {"values": [0, 1]}}
    remote.put(**stated)
    for problem in (remote, ctpsrl.Problem(**stated)):
        assert problem.upload(file, dataset="d", charset="cp1251")["rows"] == 2
