"""What the pages say, and in which order."""

import re

import pytest

from ctpsrl.interfaces.dashboard.templating import number
from ctpsrl_client.display.scales import percent
from tests.dashboard.visiting import diverse_logs, headings, text_of
from tests.support.calls import ProblemCalls, lines, ok


def bars(response):
    ends = re.findall(r'data-lower="(.*?)" data-upper="(.*?)"', response.text)
    return [(float(lower), float(upper)) for lower, upper in ends]


def curve(http, name):
    page = http.get(f"/problems/{name}/agents/a")
    row = r' to ([\d,]+)</th>.*?"Mean">(.*?)<.*?"Standard error">(.*?)<'
    found = re.findall(row, page.text, re.DOTALL)
    figures = ([float(text.replace(",", "")) for text in each] for each in found)
    return [dict(zip(("x", "y", "error"), each, strict=True)) for each in figures]


def test_a_large_problem_is_ordered_searched_and_paged(site, name):
    problem = ProblemCalls.declare(site, name, observations=716, actions=30)
    ok(problem.upload("a", lines(700, 3, 200, 0) + lines(17, 0, 900, 0) + lines(5, 0, 800, 0)))
    ok(problem.upload("b", lines(700, 3, 0, 200)))

    def get(**query):
        return site.get(f"/problems/{name}/bounds", params=query)

    assert headings(get()) == ["700", "17", "5", "0", "1", "2", "3", "4", "6", "7"]
    assert "700 3 The reward a, b" in text_of(get())
    assert headings(get(show="conflicts")) == ["700"]
    assert headings(get(q=" 7"))[:3] == ["7", "700", "17"]
    assert "711 to 716 of 716 observations" in text_of(get(page=999))
    assert "No observation matches" in text_of(get(q="absent"))
    assert [len(bars(get(observation=17, page=page))) for page in (1, 2)] == [25 * 3, 5 * 3]


def test_returns_and_what_follows_agree_with_the_api(site, name):
    problem = ProblemCalls.declare(site, name, horizon=3)
    for dataset, action in (("a", "gift"), ("b", "none")):
        step = {"observation": "new", "action": action, "reward": 1}
        onward = step | {"next_observation": "returning", "count": 300}
        ok(problem.upload(dataset, [onward, step | {"terminated": True, "count": 100}]))

    def get(**query):
        query |= {"observation": "new", "confidence": 0}
        return site.get(f"/problems/{name}/bounds", params=query)

    for place, datasets in enumerate((["a"], ["b"], ["a", "b"])):
        [item] = problem.everything(
            "/report", observation="new", step=1, confidence=0, dataset=datasets
        )
        none, coupon, gift = ((each["lower"], each["upper"]) for each in item["actions"])
        assert bars(get(step=1))[place::3] == [none, gift, coupon]
    assert bars(get(measure="reward"))[:3] == [(0, 1), (1, 1), (1, 1)]
    assert bars(get(measure="next"))[2::3] == [(0.75, 0.75)] * 2 + [(0.25, 0.25)] * 2
    assert "gift leads to the episode's end" in text_of(get(measure="next"))


@pytest.mark.parametrize(
    ("query", "told"),
    [
        ("confidence=2", "less than 1"),
        ("confidence=nan", "confidence"),
        ("dataset=typo", "no dataset 'typo'"),
        ("step=1", "past the horizon"),
        ("page=0", "page"),
        ("observation=<b>", "'<b>' is not declared"),
    ],
)
def test_a_wrong_address_gets_a_page_that_says_why(site, name, query, told):
    diverse_logs(site, name)
    assert told in text_of(site.get(f"/problems/{name}/bounds?{query}"), 422)


def test_released_rows_come_first(site, name):
    problem = ProblemCalls.declare(site, name)
    ok(problem.upload("old", lines("new", "none", 5000, 0) + lines("returning", "gift", 2000, 0)))
    agent = problem.agent()
    agent.act_many(range(200), observation="returning", allowed=["gift"])
    agent.act_many(range(200, 500))
    assert headings(site.get(f"/problems/{name}/agents/a")) == ["new", "returning"]
    agent.tell_many(range(200), [0] * 200)
    page = site.get(f"/problems/{name}/agents/a")
    assert headings(page) == ["returning", "new"]
    assert "wrong about returning gift The reward" in text_of(page)
    assert "Warning: 300 of 500 decisions have no outcome" in text_of(page)


def test_the_curve_sums_whole_episodes_only(server, name):
    with server.client() as http:
        agent = ProblemCalls.declare(http, name, horizon=2).agent()
        agent.act_many(["whole", "ended", "running", "unreported"])
        agent.tell_many(["whole", "running", "unreported"], [1, 0, 0], next_observation="new")
        agent.tell("ended", reward=1, terminated=True)
        agent.act_many(["whole", "unreported"], step=1)
        agent.tell("whole", 1, reward=1)
        [point] = curve(http, name)
    assert (point["x"], point["y"], point["error"]) == pytest.approx((2, 1.5, 0.5))


def test_the_curve_ignores_successes_that_await_their_deadline(site, name):
    agent = ProblemCalls.declare(site, name).agent(reward_window=3600, default_reward=0)
    agent.act_many(range(4))
    agent.tell_many([0], [1])
    assert "The curve begins once" in text_of(site.get(f"/problems/{name}/agents/a"))


def test_figures_keep_their_meaning_when_rounded():
    assert [number(0.12345, 1), number(1234.6, 5000), number(-1e-9, 1)] == [
        "0.123",
        "1,235",
        "0.000",
    ]
    assert number(0.000123456, 0.0005) == "0.000123"
    assert [percent(p) for p in (0, 0.001, 0.5, 0.999, 1)] == ["0%", "<1%", "50%", ">99%", "100%"]
