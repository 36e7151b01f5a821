"""The commands `ctpsrl target` and `ctpsrl assign`."""

import json
import sqlite3
from contextlib import closing

import pandas as pd
import pytest

from tests.targeting import shop

READING = "--map", "observation:Segment", "--features", "Total Spend,channel,member"
FIFTH = "--limit", "20%", "--limited", "=coupon"


@pytest.mark.slow
@pytest.mark.parametrize("is_served", [False, True], ids=["database", "server"])
def test_from_a_log_to_a_campaign(ctpsrl, name, request, is_served):
    where = ("--url", request.getfixturevalue("service_url")) if is_served else ()

    def run(command, *arguments, **how):
        return ctpsrl(command, name, *arguments, *where, **how)

    log = shop.log().query("Segment != 'staff'")
    log.drop(columns="id").to_csv("test.csv", index=False)
    log.drop(columns=["action", "reward"]).to_csv("customers.csv", index=False)
    ctpsrl("import", "test.csv", "--problem", name, *READING, "--unconfounded", *where)
    assert "There is no policy" in run("target").text
    assert "ctpsrl target" in run("target", "crm", "--sql", fails=True).text

    said = run("target", "crm", *FIFTH, "--cost", "=coupon=0.05").text
    found = json.loads(run("target", "crm", "--json").raw)
    assert (found["limit"], found["costs"]) == (shop.LIMIT, {"=coupon": 0.05})
    for each in (found, *found["rules"]):
        assert each["statement"] in said
    assert run("target").text == "crm (rules): Targeting helps."

    said = run("assign", "crm", "customers.csv", "--output", "campaign.parquet").text
    campaign = pd.read_parquet("campaign.parquet")
    mailed = campaign["action"] == "=coupon"
    assert f"Wrote {len(log):,} rows" in said
    assert f"=coupon {mailed.sum()} {mailed.mean():.1%}" in said
    assert 0.19 < mailed.mean() <= 0.2
    assert "Warning" not in said
    with closing(sqlite3.connect(":memory:")) as connection:
        log.to_sql("cases", connection)
        query = f"SELECT {run('target', 'crm', '--sql').raw} FROM cases"
        assert [row[0] for row in connection.execute(query)] == list(campaign["action"])

    unreachable = "--cost-limit", "0", "--cost", "none=1", "--cost", "=coupon=1"
    assert "cannot be met" in run("target", "crm", *unreachable, fails=True).text
    assert json.loads(run("target", "crm", "--json").raw) == found

    run("costs", "--cost", "=coupon=0.1")
    log.assign(member=True).to_csv("members.csv", index=False)
    said = run("assign", "crm", "members.csv", "-o", "out.csv").text
    for part in ("over the limit of 20.0%", f"target {name} crm --refit", "'assigned_action'"):
        assert part in said
    assert "out of date" in run("target", "crm").text
    if not is_served:
        assert "out of date" not in run("target", "crm", "--refit").text

    log.drop(columns="Segment").assign(Segment="vip").to_csv("vip.csv")
    assert "Line 2" in run("assign", "crm", "vip.csv", "-o", "no.csv", fails=True).text
    assert "Deleted" in run("target", "crm", "--delete").text
    assert "no policy" in run("assign", "crm", "vip.csv", "-o", "no.csv", fails=True).text


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["target", "p", "--depth", "2"], "Name the policy"),
        (["target", "p", "crm", "--delete", "--refit"], "--delete alone"),
        (["target", "p", "crm", "--sql", "--json"], "only one of --sql"),
        (["target", "p", "crm", "--gamma", "big"], "1 or more"),
        (["target", "p", "crm"], "no database here"),
        (["assign", "p", "crm", "in.csv", "-o", "in.csv"], "replace the cases"),
        (["assign", "p", "crm", "in.csv", "-o", "out.xlsx"], "must end in"),
    ],
)
def test_mistakes(ctpsrl, tmp_path, arguments, complaint):
    (tmp_path / "in.csv").write_text("a\n1\n")
    assert complaint in ctpsrl(*arguments, fails=True).text
