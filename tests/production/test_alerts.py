"""The alert rules, by Prometheus's own checker."""

import re
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support.calls import ProblemCalls
from tests.support.needs import program

pytestmark = pytest.mark.slow

RULES = Path(__file__).parents[2] / "deploy" / "alerts.yml"
AGENT, REPLICA = 'problem="p",agent="a"', 'job="ctpsrl",instance="i"'
DECISIONS = 'ctpsrl_request_seconds_bucket{method="POST",route="/v1/x/%s",le="%s"}'
FIRING = 'count(ALERTS{alertname="%s",alertstate="firing"}) or vector(0)'


def slow(route):
    return {
        DECISIONS % (route, "0.1"): ("0+100x480", "0+90x480"),
        DECISIONS % (route, "1"): ("0+100x480",) * 2,
        DECISIONS % (route, "+Inf"): ("0+100x480",) * 2,
    }


def rises(metric, by=1):
    """A gauge that rises: on one replica, during a deploy, and in an agent's first hour."""
    old, new = (f'ctpsrl_{metric}{{{AGENT},instance="{each}"}}' for each in ("old", "new"))
    return [
        {old: ("1x480", f"0x450 {by}x30")},
        {old: ("1x450 stale",) * 2, new: ("_x450 1x30", f"_x450 {1 + by}x30")},
        {new: ("_x440 0x40", f"_x440 0x10 {by}x30")},
    ]


# By alert, some situations. Each gives its series' values when all is well, and when it is not.
CASES = {
    "CtpsrlReplicaDown": [{f"up{{{REPLICA}}}": ("1x480", "0x480")}],
    "CtpsrlNoReplicas": [{f"up{{{REPLICA}}}": ("1x480", "1x450 stale")}],
    "CtpsrlDatabaseAway": [{f"ctpsrl_database_up{{{REPLICA}}}": ("1x480", "0x480")}],
    "CtpsrlFailing": [
        {
            'ctpsrl_request_seconds_count{status="200"}': ("0+100x480",) * 2,
            'ctpsrl_request_seconds_count{status="503"}': ("0+1x480", "0+9x480"),
        }
    ],
    "CtpsrlDecisionsSlow": [slow("decisions"), slow("decisions/batch")],
    "CtpsrlClientsFallBack": [
        {
            "ctpsrl_decisions_total": ("0+100x480",) * 2,
            "ctpsrl_fallbacks_total": ("0+1x480", "0+9x480"),
        }
    ],
    "CtpsrlAgentHalted": [{f"ctpsrl_halted{{{AGENT}}}": ("0x480", "1x480")}],
    "CtpsrlGuardrailExceeded": [
        {f'ctpsrl_guardrail_exceeded{{{AGENT},metric="m"}}': ("0x480", "1x480")},
        {
            f'ctpsrl_guardrail_exceeded{{{AGENT},metric="m"}}': ("1x480",) * 2,
            f"ctpsrl_halted{{{AGENT}}}": ("1x480", "0x480"),
        },
    ],
    "CtpsrlRewardsChanged": rises("changes"),
    "CtpsrlLogsRefuted": rises("releases"),
    "CtpsrlRewardsOutOfRange": rises("out_of_range"),
    "CtpsrlOutcomesLate": [
        {f"ctpsrl_late{{{AGENT}}}": ("0+1x480", "0+9x480")},
        *rises("late", by=200),
    ],
    "CtpsrlOutcomesMissing": [
        {
            f"ctpsrl_pending{{{AGENT}}}": ("0+9x480",) * 2,
            f"ctpsrl_settled{{{AGENT}}}": ("0+9x480", "5x480"),
        },
        {
            f'ctpsrl_pending{{{AGENT},instance="old"}}': ("0+9x300 stale",) * 2,
            f'ctpsrl_pending{{{AGENT},instance="new"}}': ("_x301 2709+9x180",) * 2,
            f"ctpsrl_settled{{{AGENT}}}": ("0+9x480", "5x480"),
        },
    ],
}


def promtool(*arguments):
    run = subprocess.run([program("promtool"), *arguments], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr


def rules():
    return [
        rule for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]
    ]


def test_the_rules_are_valid_and_each_has_a_case():
    promtool("check", "rules", RULES)
    assert [rule["alert"] for rule in rules()] == list(CASES)


@pytest.mark.parametrize("alert", CASES)
def test_each_fires_when_it_should_and_not_before(alert, tmp_path):
    # Prometheus would otherwise evaluate every other rule as well, in each simulated minute.
    own = [rule for rule in rules() if rule["alert"] == alert]
    (tmp_path / "rule.yml").write_text(yaml.safe_dump({"groups": [{"name": "g", "rules": own}]}))
    tests = [
        {
            "interval": "1m",
            "input_series": [{"series": s, "values": each[is_bad]} for s, each in series.items()],
            "promql_expr_test": [
                {
                    "expr": FIRING % alert,
                    "eval_time": "8h",
                    "exp_samples": [{"labels": "{}", "value": is_bad}],
                }
            ],
        }
        for series in CASES[alert]
        for is_bad in (0, 1)
    ]
    (file := tmp_path / "tests.yml").write_text(
        yaml.safe_dump({"rule_files": ["rule.yml"], "tests": tests})
    )
    promtool("test", "rules", file)


def test_the_service_has_every_metric_that_they_name(api, name):
    metrics = {"m": {"min": 0, "max": 1, "goal": "min"}}
    ProblemCalls.declare(api, name, metrics=metrics).agent(guardrails={"m": 0})
    served = set(re.findall(r"^ctpsrl_\w+", api.get("/metrics").text, re.MULTILINE))
    assert set(re.findall(r"ctpsrl_\w+", RULES.read_text())) <= served
