import json
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

from ctpsrl_client.messages import spelled_for
from tests.support import run_ctpsrl


def store(problem, counts, **declaration):
    """`counts` holds (dataset, observation, action, reward, count)."""
    names = ("dataset", "observation", "action", "reward", "count")
    lines = [dict(zip(names, line, strict=True)) for line in counts]
    labels = {f"{f}s": list(dict.fromkeys(line[f] for line in lines)) for f in names[1:3]}
    problem.put(**labels, reward={"values": [0, 1]}, **declaration)
    problem.upload(lines)


def diverse(good="coupon", bad="none", observation="new"):
    """With no margin, `good` lies in [0.7, 0.9] and `bad` in [0.2, 0.2]."""
    people = [(good, 1, 700), (good, 0, 100), (bad, 0, 200)]
    rule = [(bad, 1, 200), (bad, 0, 800)]
    return [
        *(("people", observation, *line) for line in people),
        *(("rule", observation, *line) for line in rule),
    ]


def test_intervals_are_bars_on_one_axis_beside_what_was_earned(problem, reported):
    store(problem, diverse())
    said = reported("--confidence", 0)
    [(before, bar)] = re.findall(r"coupon +0\.700 +0\.900 +(·+)(█+) +safe, best", said.raw)
    assert len(before) / len(before + bar) == pytest.approx((0.7 - 0.2) / (0.9 - 0.2), abs=0.02)
    assert re.search(r"none +0\.200 +0\.200 +░·+ +ruled out", said.raw)
    assert re.search(rf"\[people\] +·{{{len(before)}}}◆·+ +earned 0\.700", said.raw)
    assert "These logs decide the best action at every observation" in said.text


def test_one_confounded_dataset_is_said_to_decide_nothing(problem, reported):
    store(problem, diverse())
    said = reported("--dataset", "people").text
    assert "these logs decide nothing" in said
    assert "a single confounded dataset can never rule an action out" in said
    assert "[rule]" not in said


def test_a_conflict_names_its_datasets(problem, reported):
    store(problem, [*diverse(), ("stale", "new", "coupon", 0, 1000)])
    assert "- 'people' and 'stale' disagree on the reward of 'coupon' at 'new'." in reported().text


def test_json_is_the_report_of_the_options(problem, reported):
    store(problem, diverse() + diverse(observation="old"), horizon=3)
    options = ("--dataset", "rule", "--confidence", 0.5, "--step", 2, "--observation", "old")
    printed = json.loads(reported("--json", "--plot", "also.png", *options).raw)
    report = problem.report(datasets="rule", confidence=0.5, step=2, observations="old")
    assert printed == spelled_for("command", report)
    assert Path("also.png").read_bytes().startswith(b"\x89PNG")


def test_a_large_problem_shows_what_matters_most(problem, reported):
    counts = [("d", f"o{o}", f"a{a}", a % 2, o + 1) for o in range(716) for a in range(0, 25, 6)]
    counts += [("d", "o0", f"a{a}", 0, 1) for a in range(25)]
    counts += [("e", "o3", "a0", 0, 500), ("f", "o3", "a0", 1, 500)]
    store(problem, counts)
    said = reported("--top", 3)
    assert re.findall(r"^o\d+", said.raw, re.MULTILINE) == ["o3", "o714", "o715"]
    assert "These are 3 of 716 observations" in said.text
    assert "and 19 more actions (19 open)" in said.text
    assert len(re.findall(r"^  a\d+", reported("--observation", "o9").raw, re.MULTILINE)) == 25
    assert "Choose fewer" in reported("--all", "--plot", "all.png", fails=True).text


def test_labels_stay_text_in_the_terminal_and_the_picture(problem, reported):
    labels = {"good": "[/bold] :smile:", "bad": r"$\frac{$ or $5", "observation": "<b>新</b>"}
    store(problem, diverse(**labels))
    said = reported("--plot", "picture.svg").text
    drawn = set(ElementTree.parse("picture.svg").getroot().itertext())
    for label in labels.values():
        assert label in said
        assert label in drawn


def test_a_terminal_with_only_ascii_gets_bars_too(problem, service_url, name):
    store(problem, diverse(observation="été"))
    ended = run_ctpsrl("report", name, "--url", service_url, PYTHONIOENCODING="ascii")
    assert re.search(r"coupon .* \.+#+ +safe", ended.stdout), ended.stderr
    assert r"\xe9t\xe9" in ended.stdout


def test_a_problem_without_logs_has_a_report(problem, reported):
    problem.put(actions=2, reward={"values": [1]})
    assert "There are no logged rows" in reported("--plot", "empty.pdf").text


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--dataset", "peple"], "'peple'"),
        (["--observation", "nwe"], "'nwe' is not declared"),
        (["--confidence", 95], "confidence"),
        (["--step", 1], "horizon"),
        (["--plot", "picture.docx"], "must end in"),
        (["--plot", "nowhere/picture.png"], "No such file"),
    ],
)
def test_a_wrong_option_is_named(problem, reported, options, cause):
    store(problem, diverse())
    assert cause in reported(*options, fails=True).text


def test_features_are_grouped_by(problem, reported):
    problem.put(actions=["none"], reward={"values": [0, 1]}, features={"plan": "category"})
    problem.upload(
        [{"action": "none", "reward": 1, "plan": plan} for plan in ("free", "[b]pro")],
        dataset="old",
    )
    said = reported("--by", "plan").text
    assert "plan = free" in said
    assert 'plan = "[b]pro"' in said
    assert "'plans' is not declared" in reported("--by", "plans", fails=True).text


def test_a_long_heading_is_drawn_whole(problem, reported):
    label = "country not in (FR, DE, IT) and tenure < 100 and age >= 40"
    store(problem, diverse(observation=label))
    reported("--plot", "picture.svg")
    texts = ElementTree.parse("picture.svg").iter("{http://www.w3.org/2000/svg}text")
    assert label in " ".join(each.text for each in texts)
