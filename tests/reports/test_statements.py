"""What the sentences of a comparison and of a report's headline say."""

import io
import math
import re

import numpy as np
import pandas as pd
import pytest
from rich.console import Console
from scipy.special import log_ndtr

import ctpsrl
from ctpsrl.inference.comparison.sampling_error import Risk
from ctpsrl.interfaces.cli.report_text import show_comparison
from ctpsrl.reports.comparisons.records import Cause, GammaInterval, RecordedGamma
from ctpsrl_client.display.comparison_view import asked_point
from ctpsrl_client.messages import Message, give, render
from tests.reports.test_comparisons import USUAL, lines, shop
from tests.support.comparisons import BALANCE, comparison, gain, partial_overlap
from tests.support.results import all_advice

OPEN, WIN = gain(-0.4, 0.5), gain(0.02, 0.08, 0.05, (8, 32, 20))


def said(difference, **changes):
    return comparison(difference, **changes)["statement"]


def test_a_verdict_has_its_relative_gain_and_the_columns_that_differed_most():
    columns = sorted(each.feature for each in BALANCE)[::-1]
    text = said(WIN, balance=BALANCE, adjusted_for=columns)
    assert text.startswith("Choosing drug = 1 raises the cured rate by 5.0 points over drug = 0 (")
    assert "That is a relative gain of 20% (8% to 32%)." in text
    assert text.endswith("The figures allow for age, income and 10 other columns.")


@pytest.mark.parametrize(
    ("difference", "goal", "told"),
    [
        # From 0.5 to 0.4 is a fall of 20%, and from 0.4 to 0.5 is a gain of 25%.
        (gain(-0.15, -0.05, -0.1, (-30, -10, -20)), "max", "gain of 25% (11% to 43%)"),
        (gain(0.05, 0.15, 0.1, (10, 40, 25)), "min", "fall of 20% (9% to 29%)"),
        (gain(0.05, 0.15, None, (10, 40, None)), "max", "gain of 10% to 40%"),
        (gain(-0.02, 0.08, 0.03, (-8, 32, 12)), "max", "3 points, or 12% (-8% to 32%)"),
    ],
)
def test_a_relative_gain_is_a_share_of_the_losers_mean(difference, goal, told):
    if goal == "min":
        difference = type(difference)(**vars(difference) | {"verdict": "worse"})
    assert told in said(difference, goal=goal).replace(".0 ", " ")


def test_an_answer_that_overlap_leaves_open_leads_with_the_cases_that_have_it():
    text = said(OPEN, overlap=partial_overlap(WIN))
    assert text.startswith(
        "Among the 62% of cases where both options were tried, choosing drug = 1"
    )
    assert "In the other 38% (mostly where age >= 70), drug = 1 was almost never tried, so" in text
    confounded = said(OPEN, without_bias=OPEN, overlap=partial_overlap(OPEN, WIN, 1.4))
    assert re.match(r"Among the 62% .* beats drug = 0, unless .* factor of 1\.4\. ", confounded)
    for whole in (
        said(WIN, overlap=partial_overlap(WIN)),
        said(OPEN, overlap=partial_overlap(OPEN)),
    ):
        assert not whole.startswith("Among")
        assert "In 38% of the cases (mostly where age >= 70)" in whole


def test_a_statement_says_which_cases_it_is_about():
    assert said(WIN, among={"action": "1"}).startswith("Among the cases that got drug = 1, ")
    text = said(WIN, among="overlap", overlap=partial_overlap(None))
    assert text.startswith("Among the 62% of cases")
    assert "those cases are left out" in text


def test_a_conflict_comes_first_and_other_causes_keep_their_remedies():
    recent = Message("Some decisions were left out, so {fix}.", fix=give("sequential", True))
    text = said(WIN, causes=[Cause("recent", recent), Cause("conflict", "The logs disagree.")])
    assert text.startswith("The logs disagree. Choosing drug = 1 raises")
    assert render(text, "command").endswith("left out, so give --sequential.")


@pytest.mark.parametrize(
    ("strength", "told"), [(1.1, "could be stronger"), (3, "of that strength could overturn")]
)
def test_a_recorded_column_is_a_yardstick_and_never_a_reassurance(strength, told):
    recorded = [RecordedGamma("wards", "age", "age < 30", "1", strength)]
    found = {"without_bias": WIN, "breakdown_gamma": 1.4, "recorded_gammas": recorded}
    assert f"already allowed for, but something unrecorded {told}" in said(
        OPEN, **found, adjusted_for=["age"]
    )
    assert "allowed for" not in said(OPEN, **found)


def test_labels_that_are_codes_are_named_with_their_column():
    log = pd.DataFrame(lines("2", none=(600, 6000), coupon=(1200, 4000)))
    log = log.assign(rhc=(log.action == "coupon") * 1, tier=2).drop(
        columns=["action", "observation"]
    )
    problem = ctpsrl.Problem(observations=[1, 2], actions=[0, 1], reward={"values": [0, 1]})
    problem.upload(log, dataset="1", columns={"action": "rhc", "observation": "tier"})
    found = problem.compare(1, {"dataset": "1"}, observations=[2])
    assert found["statement"].startswith("At tier = 2, choosing rhc = 1 beats what the log '1' did")
    assert "rhc = 1 at tier = 2" in all_advice(problem.report())


def test_the_terminal_shows_overlap_and_balance():
    console = Console(file=io.StringIO(), width=100, markup=False)
    show_comparison(console, "p", comparison(OPEN, overlap=partial_overlap(WIN), balance=BALANCE))
    text = console.file.getvalue()
    assert re.search(r"Got drug = 1: 370 rows +·{5}▁{5}▂{5}▄{5}▆{5}█{5}▅{5}▁{5}", text)
    assert re.search(r"Got another action: 5,920 rows +█{5}.*▁{5}·{5}", text)
    assert re.search(r"region = north +0\.30 +0\.14 *\n +age +0\.90 +0\.04", text)
    assert "in 3 of 12 columns as logged, and in 1 after" in " ".join(text.split())


def test_no_gamma_is_marked_that_nobody_chose():
    flat = [GammaInterval(1, 0.1, 0.2), GammaInterval(2, -0.4, 0.5), GammaInterval(3, -0.4, 0.5)]
    for curve in (flat, flat[:2]):
        assert asked_point(comparison(OPEN, without_bias=WIN, curve=curve)) is None
    problem = shop(staff=USUAL)
    problem.put_dataset("staff", gamma=1.7)
    assert asked_point(problem.compare("coupon", "none"))["gamma"] == 1.7


def test_an_error_probability_can_be_divided_beyond_the_range_of_floats():
    critical = Risk(0.05).shared_by(3**5000).shared_by(2).critical_value(1)
    assert log_ndtr(-critical) == pytest.approx(math.log(0.05 / 4) - 5000 * math.log(3))


def alternating(observations, best_share=0.5):
    """The coupon is best at even observations, and no coupon at the others."""
    rows = []
    for at in range(observations):
        best, other = ("coupon", "none")[:: -1 if at % 2 else 1]
        taken = round(4000 * best_share)
        rest = 4000 - taken
        rows += lines(f"shop {at}", **{best: (0.6 * taken, taken), other: (0.3 * rest, rest)})
    return [each | {"count": round(each["count"])} for each in rows]


@pytest.mark.parametrize("size", [8, 300, 1200])
def test_the_best_policy_leads_at_any_number_of_observations(size):
    report = shop([f"shop {at}" for at in range(size)], test=alternating(size)).report()
    first = report["comparisons"][0]
    assert report["answer"].startswith("The policy by observation raises the reward rate by 15")
    assert 0.1 < first["lower"] < 0.15 < first["upper"] < 0.2
    assert report["summary"]["decided"] == size


def test_a_headline_does_not_say_nothing_is_decided_when_the_bounds_decide():
    # Nearly all rows are where the actions are equal, so no policy clearly beats the log.
    rows = lines("old", coupon=(50_000, 100_000), none=(50_000, 100_000))
    rows += lines("new", coupon=(30, 30), none=(0, 30)) + lines(
        "lost", none=(30, 30), coupon=(0, 30)
    )
    report = shop(["new", "old", "lost"], test=rows).report()
    assert report["comparisons"][0]["verdict"] == "open"
    assert report["answer"].startswith("These logs decide the best action at 2 of 3 observations")
    assert "decide the best" not in all_advice(report)


def test_a_headline_begins_with_a_conflict():
    problem = shop(test=USUAL, rule=lines(coupon=(3900, 4000)))
    found = problem.compare("coupon", "none")
    for text in (problem.report()["answer"], found["statement"]):
        assert text.startswith("The datasets contradict each other")
        assert text.count("contradict") == 1
    assert found._repr_html_().count("contradict") == 1


def only_the_young_get_coupons():
    generator = np.random.default_rng(0)
    age = generator.integers(20, 80, 3000)
    coupon = (age < 50) & (generator.random(3000) < 0.5)
    reward = generator.random(3000) < 0.3
    log = pd.DataFrame({"age": age, "action": np.where(coupon, "coupon", "none"), "reward": reward})
    problem = ctpsrl.Problem(
        actions=["none", "coupon"], features={"age": "number"}, reward={"values": [0, 1]}
    )
    problem.upload(log, dataset="staff")
    return problem


def test_a_headline_leads_with_the_cases_that_have_overlap():
    # The log's own policy is nearly the best, so only the comparison of actions has a verdict.
    rows = lines("new", coupon=(4800, 8000), none=(10, 60)) + lines("old", none=(6000, 10_060))
    rows += lines("lost", coupon=(500, 1000), none=(500, 1000))
    answer = shop(["new", "old", "lost"], test=rows).report()["answer"]
    assert re.match(r"Among the 50% of cases .*'coupon' raises .* is 'old'", answer)


def test_a_headline_without_a_verdict_says_where_an_action_was_not_tried():
    report = only_the_young_get_coupons().report()
    assert re.search(r"\(mostly where age >= 5\d\), 'coupon' was almost never", report["answer"])
    assert "the cases that got 'coupon', use `among`" in report["answer"]
    assert "depended only on the recorded columns" in all_advice(report)


def test_a_saved_report_holds_every_observation_and_the_whole_policy(tmp_path):
    report = shop([f"shop {at}" for at in range(30)], test=alternating(30)).report()
    saved, cell = report.to_html(tmp_path / "report.html").read_text(), report._repr_html_()
    assert (saved.count("decided, 4,000 rows"), cell.count("decided, 4,000 rows")) == (30, 10)
    assert len(re.findall(r"<li><bdi>shop \d+</bdi></li>", saved)) == 30
