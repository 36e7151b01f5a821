"""The forms for the costs of actions, and the pages that are net of them."""

from tests.dashboard.visiting import diverse_logs, text_of
from tests.support.calls import ok


def test_costs_are_set_on_the_logs_page_and_named_on_the_others(site, api, name):
    problem, pages = diverse_logs(api, name), f"/problems/{name}"
    assert "none = 0 coupon = 0" in text_of(site.get(f"{pages}/logs"))
    site.post(f"{pages}/costs", data={"costs": "none = 0\r\n\r\ncoupon = 0.75"})
    assert ok(problem.get())["costs"] == {"coupon": 0.75}
    logs = text_of(site.get(f"{pages}/logs"))
    assert "coupon costs 0.75" in logs
    assert "coupon = 0.75" in logs
    for page in ("bounds", "compare"):
        assert "Mean reward net of costs" in text_of(site.get(f"{pages}/{page}"))

    refused = site.post(f"{pages}/costs", data={"costs": "coupon = 0,5"})
    assert "as in coupon=0.30" in text_of(refused, 422)
    site.post(f"{pages}/constraints", data={"available": ""})
    assert ok(problem.get())["costs"] == {"coupon": 0.75}
    site.post(f"{pages}/costs", data={"costs": ""})
    assert "net of costs" not in text_of(site.get(f"{pages}/bounds"))


def test_a_new_problem_can_have_costs(site, api, name):
    form = {"name": name, "actions": "none\ncall", "reward": "values", "values": "0 1"}
    assert "cal = 2" in text_of(site.post("/new", data=form | {"costs": "cal = 2"}), 422)
    site.post("/new", data=form | {"costs": "call = 2"})
    assert ok(api.get(f"/v1/problems/{name}"))["costs"] == {"call": 2}
