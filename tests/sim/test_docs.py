import re
from pathlib import Path

import pytest

from ctpsrl_sim.domains import DOMAINS
from ctpsrl_sim.episodic import EPISODIC_DOMAINS
from tests.sim.domains import domain_named

DOCS = Path(__file__).parents[2] / "docs"
GUIDE = (DOCS / "how-to/run-simulations.md").read_text("utf-8")
REFERENCE = (DOCS / "reference/domains.md").read_text("utf-8")


@pytest.mark.parametrize("number", range(GUIDE.count("```python")))
def test_an_example_prints_what_its_comments_say(number, service_url, monkeypatch, capsys):
    example = re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)[number]
    monkeypatch.setenv("CTPSRL_URL", service_url)
    exec(example, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*  # (.*)", example)


@pytest.mark.parametrize("name", [*DOMAINS, "FrozenLake-v1"])
def test_the_table_has_each_domain_with_its_sizes(name):
    domain = domain_named(name)
    [row] = re.findall(rf"^\| \[.*`{name}`.*\]\(#.*", REFERENCE, re.MULTILINE)
    assert f"| {len(domain.observations)} x {len(domain.actions)} | {domain.horizon} |" in row
    assert row.endswith(f"| {domain.episodes:,} |")


@pytest.mark.parametrize("domain", EPISODIC_DOMAINS.values(), ids=EPISODIC_DOMAINS)
def test_the_table_has_each_domain_with_features_and_episodes(domain):
    [row] = re.findall(rf"^\| \[`{domain.name}`\].*", REFERENCE, re.MULTILINE)
    assert f"| {len(domain.features)} features x {len(domain.actions)} | {domain.horizon} |" in row
    assert row.endswith(f"| {domain.episodes:,} |")
