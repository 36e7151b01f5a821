"""A column of a model's picks is stored with the rows, and is no feature."""

import numpy as np
import pandas as pd
import pytest

import ctpsrl
from ctpsrl_client import RefusedError
from tests.comparisons.shop import (
    BIG_SPENDERS,
    DECLARATION,
    PICKS,
    big_spenders,
    codes,
    customers,
    ends,
    figures,
    refusal,
    shop,
    store,
)

LOG = customers(0, 600).assign(episode=[f"visit-{k}" for k in range(600)], Spend_Pick=big_spenders)
COLUMN, SPEND = {"column": "model_pick"}, {"column": "spend pick"}
BOTH = {"candidate": ["model_pick", "Spend_Pick"]}


def exported(problem, tmp_path):
    return pd.read_csv(problem.export_logs(tmp_path / "rows.csv")).set_index("episode").sort_index()


def test_a_column_equals_the_rule_behind_it_and_changes_no_other_answer():
    problem, plain = shop(LOG, columns=BOTH), shop(LOG, columns={})
    found = problem.compare(SPEND, "none")
    assert ends(found) == figures(plain.compare(BIG_SPENDERS, "none"))
    assert found["adjusted_for"] == ["history", "channel"]
    assert "not_trained_on_logs" in codes(found, "assumptions")
    assert ends(problem.compare("coupon", "none")) == figures(plain.compare("coupon", "none"))
    assert problem.report()["items"] == plain.report()["items"]
    assert refusal(plain, COLUMN)[0] == "column_not_found"


def test_an_unknown_pick_refuses_the_upload_by_its_row():
    log = LOG.copy()
    log.loc[4, "model_pick"] = "voucher"
    with pytest.raises(RefusedError, match="not a declared action") as refused:
        shop(log)
    [error] = refused.value.body["errors"]
    assert (error["line"], error["column"], error["value"]) == (5, "model_pick", "voucher")
    with pytest.raises(RefusedError, match="only at horizon 1"):
        shop(LOG, horizon=2)


def test_a_column_that_is_only_called_candidate_is_not_read():
    problem = shop(LOG.assign(candidate="Ada"), columns={})
    assert refusal(problem, {"column": "candidate"})[0] == "column_not_found"


def test_rows_without_a_pick_are_never_left_out_or_guessed():
    gaps = np.where(LOG["history"] >= 350, "coupon", np.where(LOG.index % 2, "NA", ""))
    problem = shop(LOG.assign(model_pick=gaps))
    assert refusal(problem, COLUMN)[0] == "incomplete_policy"
    filled = COLUMN | {"otherwise": "none"}
    found = problem.compare(filled, "none")
    assert ends(found) == figures(problem.compare(BIG_SPENDERS, "none"))
    assert codes(found) == ["empty_picks"]
    store(problem, customers(1, 100), "other")
    assert "No row of 'other'" in refusal(problem, filled)[1]
    assert ends(problem.compare(filled, "none", datasets="test")) == figures(found)


@pytest.mark.slow
def test_picks_that_know_the_logged_action_get_no_verdict():
    copied = LOG.assign(model_pick=LOG["action"])
    partly = LOG.assign(model_pick=LOG["action"].where(LOG["reward"] == 1, LOG["model_pick"]))
    for log in (copied, partly):
        assert refusal(shop(log), COLUMN)[0] == "predicts_logged_action"
    found = shop(copied, confounded=True).compare(COLUMN, "none", gamma=1)
    assert (found["verdict"], found["estimate"]) == ("open", None)
    assert "same_as_logged" in codes(found)
    assert "picks_know_more" in codes(found, "assumptions")


def test_a_log_may_follow_the_picks_if_it_has_propensities():
    log = customers(0, 2_000, bias=0.3)
    log["chance"] = np.where(log["action"] == log["model_pick"], 0.8, 0.2)
    found = shop(log, columns=PICKS | {"propensity": "chance"}).compare(COLUMN, "none")
    assert 0 < found["lower"] < 0.1125 < found["upper"]


@pytest.mark.slow
def test_picks_follow_their_rows_through_repeats_erasure_withdrawal_and_export(tmp_path):
    problem, expected = shop(LOG, columns={}), LOG.set_index("episode").sort_index()
    assert store(problem, LOG, columns=PICKS)["rows"] == 600
    assert store(problem, LOG)["duplicate"]
    # A second model, on rows in another order; then new picks of it, beside some new rows.
    shuffled = LOG.sample(frac=1, random_state=0).assign(Spend_Pick="none")
    second = store(problem, shuffled, columns={"candidate": "Spend_Pick"})
    assert (second["already_held"], second["updated"]) == (600, 600)
    third = store(problem, LOG[:300], columns={"candidate": "Spend_Pick"})
    rows = exported(problem, tmp_path)
    assert rows["candidate.model_pick"].tolist() == expected["model_pick"].tolist()
    is_renewed = expected.index.isin(LOG["episode"][:300])
    assert (rows["candidate.spend_pick"] == expected["Spend_Pick"].where(is_renewed, "none")).all()

    with pytest.warns(UserWarning, match="picks are not stored for|no column") as warned:
        store(problem, LOG.drop(columns="channel").assign(model_pick="none"), columns=PICKS)
    assert any("picks are not stored for" in str(each.message) for each in warned)
    problem.withdraw(third["upload"])
    assert set(exported(problem, tmp_path)["candidate.spend_pick"]) == {"none"}
    problem.erase(episodes=["visit-7"])
    rows = exported(problem, tmp_path)
    assert rows["history"].isna().sum() == 1
    assert rows["candidate.model_pick"].notna().all()

    again = ctpsrl.Problem(**DECLARATION)
    again.upload(tmp_path / "rows.csv")
    again.put_dataset("test", confounded=False)
    assert ends(again.compare(COLUMN, "none")) == figures(problem.compare(COLUMN, "none"))


@pytest.mark.slow
def test_an_export_has_a_column_that_only_a_later_upload_brought(tmp_path, monkeypatch):
    monkeypatch.setattr("ctpsrl.ingest.formats.engine.batch_rows", lambda _: 1_000)
    problem = shop(customers(1, 1_000).assign(episode=range(1_000)), columns={})
    store(problem, LOG, "scored", columns=PICKS)
    store(problem, customers(2, 1_000).assign(episode=range(1_000)), "unscored")
    picks = exported(problem, tmp_path)["candidate.model_pick"].dropna()
    assert picks.to_dict() == LOG.set_index("episode")["model_pick"].to_dict()


@pytest.mark.slow
def test_a_sample_keeps_the_picks_of_rows_that_are_otherwise_equal():
    """Only the pick tells these rows apart, and there are more of them than are sampled."""
    rates = {("coupon", "coupon"): 0.6, ("coupon", "none"): 0.2, ("none", "coupon"): 0.1}
    rows = [
        {"model_pick": pick, "action": action, "reward": reward, "count": round(100_000 * share)}
        for (pick, action), rate in (rates | {("none", "none"): 0.3}).items()
        for reward, share in ((1, rate), (0, 1 - rate))
    ]
    problem = ctpsrl.Problem(actions=["none", "coupon"], reward={"values": [0, 1]})
    problem.upload(rows, dataset="test", columns=PICKS)
    problem.put_dataset("test", confounded=False)
    found = problem.compare(COLUMN, "none")
    assert found["estimate"] == pytest.approx(0.2, abs=4 * found["standard_error"])
    assert found["standard_error"] < 0.002
