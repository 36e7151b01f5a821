"""For any files, the dashboard and the command line store the same, or refuse for one cause."""

import gzip
import html
import io
import json
import re
import zipfile
from pathlib import Path

import pytest

from ctpsrl.domain.errors import Refusal
from ctpsrl.ingest import Format
from ctpsrl.interfaces.cli.import_logs import import_logs
from ctpsrl_client.messages import render
from tests.dashboard.visiting import text_of
from tests.ingest.reading import written
from tests.support.calls import ProblemCalls, ok

HEADER = "observation,action,reward\n"
LOG = HEADER + "new,coupon,1\nnew,none,0\nold,none,1\n"
MORE = HEADER + "old,coupon,0\n"
ROWS = [{"action": "a", "reward": 1.5}, {"action": "b", "reward": None}]
TIMED = "episode,time,observation,action,reward\n1,2024-01-02,b,x,1\n1,2024-01-01,a,x,0\n"


def zipped(files):
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as writer:
        for name, content in files.items():
            writer.writestr(name, content)
    return archive.getvalue()


# The files; the command's arguments; what is set on the page.
STORED = {
    "title": ({"a.csv": "Offers,week 1,draft\n" + LOG}, {}, {}),
    "gzip": ({"a.csv.gz": gzip.compress(LOG.encode())}, {}, {}),
    "parquet": ({"a.dat": written(ROWS, Format.PARQUET)}, {}, {}),
    "two": ({"клиенты.csv": LOG, "правило.csv": MORE}, {}, {}),
    "parts": ({"c-000000000000.csv": LOG, "c-000000000001.csv": MORE}, {}, {}),
    "archive": ({"a.zip": zipped({"part-0.csv": LOG, "part-1.csv": MORE})}, {}, {}),
    "hive": ({f"t/action={a}/part-0.csv": f"reward\n{r}\n" for r, a in enumerate("xy")}, {}, {}),
    "datasets": ({"a.csv": "dataset,action,reward,count\np,a,1,5\nq,a,0,2\n"}, {}, {}),
    "times": ({"a.csv": TIMED}, {}, {}),
    "no times": ({"a.csv": "time,action,reward\nnoon,a,1\nnight,a,0\n"}, {}, {}),
    "totals": ({"a.csv": "action,reward_sum,count\na,3,100\nb,9,100\n"}, {}, {}),
    "empty reward": (
        {"a.jsonl": written(ROWS, Format.NDJSON)},
        {"missing_reward": 0.0, "minimize": True, "unconfounded": True},
        {"missing_reward": 0, "goal": "min", "confounded": "no"},
    ),
    "gamma": ({"a.csv": LOG}, {"gamma": "1.5"}, {"gamma": "1.5"}),
    "unread propensity": ({"a.csv": "action,reward,propensity\na,1,0.5\nb,0,50\n"}, {}, {}),
    "propensity": (
        {"a.csv": "action,reward,propensity\na,1,0.2\nb,0,0.8\n"},
        {"mapping": ["propensity:propensity"]},
        {"map": ["action:action", "reward:reward", "propensity:propensity"]},
    ),
    "exported propensity": (
        {"a.csv": "upload,dataset,episode_position,action,reward,propensity\n1,d,0,a,1,0.2\n"},
        {},
        {},
    ),
    "limits": (
        {"a.csv": LOG},
        {"returns": (0.0, 1.0), "available": ["old:none"]},
        {"returns_min": 0, "returns_max": 1, "available": "old: none\r\n"},
    ),
    "encoding": (
        {"a.csv": LOG.replace("new", "новый").encode("cp1251")},
        {"charset": "cp1251"},
        {"charset": "cp1251"},
    ),
    "features": (
        {"a.csv": "action,reward,age,plan,zip\na,1,30,pro,7\nb,0,,basic,8\n"},
        {"features": ["age,plan", "zip:number"]},
        {
            "map": [
                "action:action",
                "reward:reward",
                "feature-:age",
                "feature-:plan",
                "feature-number:zip",
            ]
        },
    ),
    "nested": (
        {"a.jsonl": json.dumps({"action": "a", "event": {"paid": 1}})},
        {"mapping": ["reward:event.paid"]},
        {"map": ["action:action", "reward:event.paid"]},
    ),
}
REFUSED = {
    "look alike": {"a.csv": LOG + "new,Coupon,1\n"},
    "bad value": {"a.csv": LOG + "new,none,lots\n"},
    "bad part": {"d/part-0.csv": LOG, "d/part-1.csv": HEADER + "new,none,lots\n"},
    "empty label": {"a.csv": LOG + "new,,1\n"},
    "no lines": {"a.csv": HEADER},
    "cut short": {"a.csv.gz": gzip.compress(LOG.encode())[:-9]},
}


def as_first_shown(part):
    """What a browser would send of a form in which nothing was changed."""
    selected = re.findall(r'<option value="([^"]*:[^"]*)" selected', part.text)
    inputs = re.findall(r'<input [^>]*name="(named|exported)" value="(.*?)"', part.text)
    radios = re.findall(r'name="(reward)" value="(\w+)" checked', part.text)
    form = {}
    for name, value in [*(("map", each) for each in selected), *inputs, *radios]:
        form.setdefault(name, []).append(html.unescape(value))
    return form


def on_the_page(site, name, files, settings):
    form, parts = dict(settings), [("log", item) for item in files.items()]
    for step in ("preview", "proposal", "import"):
        part = site.post(f"/new/{step}", params=form | {"name": name}, files=parts)
        if part.is_error:
            break
        form = as_first_shown(part) | form
    return part


def by_command(url, name, files, arguments):
    for file, content in files.items():
        Path(file).parent.mkdir(parents=True, exist_ok=True)
        Path(file).write_bytes(content.encode() if isinstance(content, str) else content)
    tops = dict.fromkeys(Path(Path(file).parts[0]) for file in files)
    import_logs(list(tops), name, url=url, yes=True, **arguments)


def holdings(site, name):
    problem = ProblemCalls(site, f"/v1/problems/{name}")
    records = [ok(problem.get()), *problem.everything("/datasets"), *problem.everything("/uploads")]
    own = {"created_at", "upload"}
    kept = [{key: each[key] for key in each if key not in own} for each in records]
    return [kept[0] | {"name": None}, *kept[1:]], problem.everything("/bounds")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("case", STORED)
def test_both_store_the_same(site, service_url, name, case):
    files, arguments, settings = STORED[case]
    by_command(service_url, name, files, arguments)
    answer = on_the_page(site, f"{name}-page", files, settings)
    assert answer.status_code == 201, text_of(answer, answer.status_code)
    assert holdings(site, f"{name}-page") == holdings(site, name)


@pytest.mark.parametrize("case", REFUSED)
def test_both_refuse_for_the_same_cause(site, service_url, name, case):
    with pytest.raises(Refusal) as refused:
        by_command(service_url, name, REFUSED[case], {})
    refusal = refused.value
    said = text_of(on_the_page(site, name, REFUSED[case], {}), refusal.status)
    for cause in [error["detail"] for error in refusal.extra.get("errors", ())] or [refusal.detail]:
        assert render(cause, "page") in said
    assert not re.search(r"--\w|`|\w=\w", said)
    assert site.get(f"/v1/problems/{name}").status_code == 404
