import json
import re
from pathlib import Path

import pytest

from ctpsrl_client.messages import spelled_for
from tests.commands.test_report import store
from tests.comparisons.shop import BIG_SPENDERS, big_spenders, customers, ends, figures

# With no hidden bias, the coupon gets 0.7 and none 0.3, at both observations.
STAFF = [
    ("staff", observation, *line)
    for observation in ("new", "old")
    for line in (("coupon", 1, 700), ("coupon", 0, 300), ("none", 1, 300), ("none", 0, 700))
]


@pytest.fixture
def compared(ctpsrl, service_url, name):
    return lambda *words, **how: ctpsrl("compare", name, *words, "--url", service_url, **how)


@pytest.mark.parametrize(
    ("word", "side"),
    [
        ("none", "none"),
        ("staff", {"dataset": "staff"}),
        ("dataset:staff", {"dataset": "staff"}),
        ('{"shares": {"none": 0.5, "coupon": 0.5}}', {"shares": {"none": 0.5, "coupon": 0.5}}),
    ],
)
def test_json_is_the_comparison_of_the_sides_and_options(problem, compared, word, side):
    store(problem, [*STAFF, ("other", "new", "none", 1, 5)])
    options = "--dataset staff --confidence 0.9 --gamma 1.5 --observation old --sequential --json"
    asked = {"datasets": "staff", "confidence": 0.9, "gamma": 1.5, "observations": "old"}
    printed = json.loads(compared("coupon", word, *options.split()).raw)
    assert printed == problem.compare("coupon", side, **asked, sequential=True)


@pytest.mark.parametrize(
    ("word", "among"), [("overlap", "overlap"), ("action:none", {"action": "none"})]
)
def test_among_chooses_the_cases(problem, compared, word, among):
    store(problem, [*STAFF, ("staff", "lost", "none", 1, 500)])
    printed = json.loads(compared("coupon", "none", "--among", word, "--json").raw)
    assert printed == spelled_for("command", problem.compare("coupon", "none", among=among))
    assert printed["among"] == among
    assert printed["statement"].startswith("Among the ")


def test_a_bar_crosses_zero_only_past_the_breakdown_point(problem, compared):
    store(problem, STAFF)
    said, found = (
        compared("coupon", "none", "--html", "out.html"),
        problem.compare("coupon", "none"),
    )
    assert found["statement"] in said.text
    assert "give --sequential" in said.text
    rows = re.findall(r"gamma ([\d.]+) +\S+ +\S+ +([·█]*)│([·█]*) +(\w+)", said.raw)
    assert {verdict for *_, verdict in rows} == {"better", "open"}
    for gamma, below, above, verdict in rows:
        assert (verdict == "open") == ("█" in below) == (float(gamma) > found["breakdown_gamma"])
        assert "█" in above
    assert f"Breakdown point: {found['breakdown_gamma']:g}" in Path("out.html").read_text()


def test_a_name_of_both_kinds_is_the_action_and_the_other_is_named(problem, compared):
    store(problem, [("none", *line[1:]) for line in STAFF])
    said = compared("coupon", "none").text
    assert "'coupon' raises the reward rate" in said
    assert "the action was taken. For what the dataset's own policy did, give dataset:none" in said
    assert "over what 'none' did" in compared("coupon", "dataset:none").text


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["cupon"], "'cupon' is neither an action ('coupon', 'none') nor a dataset ('staff')"),
        (["dataset:staf"], "'staf'"),
        (["{shares: {none: 1}}"], "put single quotes around JSON"),
        (['{"actions": {"new": "none"}}'], "such as 'old'"),
        (['{"shares": {"none": NaN}}'], "Error: "),
        (['{"actions": {"new": null}}'], "is not a policy"),
        (["none", "--among", "treated"], "all, overlap or action:NAME"),
        (["none", "--gamma", 0.5], "gamma"),
        (["none", "--gamma", "inf"], "gamma"),
        (["none", "--html", "staff.csv"], "must end in"),
        (["none", "--html", "nowhere/out.html"], "No such file"),
    ],
)
def test_a_wrong_side_or_option_is_named(problem, compared, words, cause):
    store(problem, STAFF)
    assert cause in compared("coupon", *words, fails=True).text


def test_a_report_leads_with_its_answer(problem, reported):
    store(problem, STAFF)
    said, answer = reported("--html", "out.html").text, problem.report()["answer"]
    page = " ".join(re.sub("<[^>]*>", "", Path("out.html").read_text()).split())
    for text, picture in ((said, "no hidden bias +"), (page.replace("&#x27;", "'"), "Breakdown")):
        parts = answer, picture, "This assumes", "each action's true value", "Advice"
        places = [text.index(part) for part in parts]
        assert places == sorted(places)


def test_an_import_ends_with_the_command_for_its_answer(imported, ctpsrl):
    said = imported({"staff.csv": "action,reward\na,1\nb,0\n"}, "--yes").raw
    assert "This assumes" in ctpsrl(*said.rpartition("ctpsrl ")[2].split()).text


def test_a_declared_gamma_gives_a_verdict_until_it_is_lifted(
    problem, compared, ctpsrl, service_url, name
):
    def declare(*words, **how):
        return ctpsrl("declare", name, *words, "--url", service_url, **how).text

    def verdict():
        return json.loads(compared("coupon", "none", "--json").raw)["verdict"]

    store(problem, STAFF)
    assert declare("staff", "--gamma", 1.5) == "'staff' is confounded, with gamma 1.5."
    assert "--gamma must be a finite number" in declare("staff", "--gamma", 0.5, fails=True)
    assert "no dataset 'staf'. It has 'staff'" in declare("staf", "--gamma", 2, fails=True)
    assert [each["name"] for each in problem.datasets()] == ["staff"]
    assert "gamma 1.5" in declare("staff")
    assert verdict() == "better"
    assert "no limit" in declare("staff", "--gamma", "none")
    assert verdict() == "open"
    assert "is unconfounded" in declare("staff", "--unconfounded")
    assert verdict() == "better"


def test_an_imported_column_is_compared_with_rules(problem, imported, compared):
    log = customers(0, 300).assign(second=big_spenders).drop(columns="effect")
    mapped = "--map candidate:model_pick --map candidate:second --features history --unconfounded"
    imported({"test.csv": log.to_csv(index=False)}, *mapped.split())
    printed = json.loads(compared("column:model_pick", json.dumps(BIG_SPENDERS), "--json").raw)
    assert ends(printed) == figures(problem.compare({"column": "model_pick"}, {"column": "second"}))
    assert "no policy 'crm'" in compared("policy:crm", "none", fails=True).text
    assert "no agent 'live'" in compared("none", "agent:live", fails=True).text
