"""The domain with features."""

import re
from pathlib import Path

import pandas as pd

from ctpsrl_client import Client
from ctpsrl_sim import offers


def test_the_staffs_log_flatters_the_coupon():
    log = pd.DataFrame(offers.staff_log())
    means = log[log["spend"] >= 150].groupby("action")["reward"].mean()
    assert means["coupon"] > means["none"] + 0.1, "neither suits these customers"


def test_features_and_then_the_log_lower_the_regret(service_url):
    with Client(service_url) as client:
        regrets = [run.regret.sum() for run in offers.play(client, offers.AGENTS, 300, seed=0)]
        assert not [each for each in client.problems() if each["name"].startswith("sim-offers")]
    without_features, without_logs, with_both = regrets
    assert with_both < without_logs < without_features


def test_the_manuals_examples_run():
    manual = (Path(__file__).parents[2] / "docs/how-to/use-features.md").read_text("utf-8")
    [single, longer], names = re.findall(r"```python\n(.*?)```", manual, re.DOTALL), {}
    exec(single, names)
    assert names["agent"].get()["counts"]["learned"] == 1
    exec(longer, names)
    assert names["agent"].get()["counts"]["learned"] == 2
