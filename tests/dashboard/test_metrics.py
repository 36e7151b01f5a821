"""The forms that declare metrics, and the comparison by one."""

from tests.dashboard.visiting import text_of
from tests.support.calls import ok


def test_metrics_are_declared_shown_and_compared(site, api, name):
    form = {"name": name, "actions": "none\ncall", "reward": "values", "values": "0 1"}
    assert "left = 0..1" in text_of(site.post("/new", data=form | {"metrics": "left = 0..1"}), 422)
    site.post("/new", data=form | {"metrics": "left = 0..1, min, default = 0"})
    pages, path = f"/problems/{name}", f"/v1/problems/{name}"
    site.post(f"{pages}/metrics", data={"metrics": "calls = 0..5, min"})
    assert list(ok(api.get(path))["metrics"]) == ["left", "calls"]
    logs = text_of(site.get(f"{pages}/logs"))
    assert "left = 0..1, min, default = 0 calls = 0..5, min" in logs
    assert "(between 0 and 5, lower is better, unknown where no value is given)" in logs

    rows = [{"action": a, "reward": 1, "left": a == "call", "count": 50} for a in ("none", "call")]
    assert api.post(f"{path}/logs", params={"dataset": "test"}, json=rows).is_success
    page = site.get(f"{pages}/compare", params={"metric": "left", "gamma": 1})
    assert "'none' lowers the left rate by" in text_of(page)
    assert '<option value="left" selected>' in page.text
    assert "No logged row has" in text_of(site.get(f"{pages}/compare?metric=calls"), 422)


def test_recent_decisions_show_their_events_and_metrics(site, api, name):
    metrics = {"left": {"min": 0, "max": 1, "goal": "min", "default": 0}}
    path, declared = f"/v1/problems/{name}", {"actions": 1, "reward": {"min": 0, "max": 100}}
    ok(api.put(path, json=declared | {"metrics": metrics}), 201)
    ok(api.put(f"{path}/agents/a", json={}), 201)
    ok(api.post(f"{path}/agents/a/decisions", json={"unit": "ann"}))
    orders = [{"unit": "ann", "event": n, "reward": 20, "metrics": {"left": n}} for n in (0, 1)]
    ok(api.post(f"{path}/agents/a/transitions", json=orders))
    shown = " ".join(text_of(site.get(f"/problems/{name}/agents/a")).split())
    assert "40 2 events left 1 Learned" in shown
