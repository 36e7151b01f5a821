import json

from ctpsrl_client import Client
from tests.behaviour.test_metric_lift import RATE, harm


def test_an_agent_is_launched_measured_and_a_customer_erased(ctpsrl, service_url, name):
    def run(command, *words, **options):
        return ctpsrl(command, name, *words, "--url", service_url, **options).text

    with Client(service_url) as client:
        (problem := client.problem(name)).put(
            actions=["none", "coupon", "call"], reward={"values": [0, 1]}
        )
        told = run("launch", "live")
        assert "The new agent 'live' is in shadow mode" in told
        assert f"flag is '{name}:live'" in told
        assert "percentage with its sign" in run("launch", "live", "--traffic", "10", fails=True)
        told = run(
            "launch", "live", "--traffic", "50%", "--default-action", "none", "--retire", "call"
        )
        assert "decides 50% of the traffic. Retired: 'call'." in told
        assert "The lift cannot be measured yet" in run("lift", "live")

        agent = problem.agent("live")
        for first in range(0, 600, 100):
            served = agent.decide_batch([{"unit": n} for n in range(first, first + 100)])
            agent.record(
                [{"episode": e["episode"], "reward": e["action"] == "coupon"} for e in served]
            )
        assert "The agent beats the baseline" in run("lift", "live")
        assert json.loads(run("lift", "live", "--json"))["verdict"] == "better"
        assert "Retired" not in run("launch", "live", "--bring-back", "call")
        assert agent.get()["traffic"] == 0.5
        told = run("launch", "live", "--limit", "20%", "--limited", "coupon")
        assert "At most 20% of the decisions get 'coupon'" in told
        agent.decide_batch([{}] * 200)
        assert "The price is" in run("launch", "live")
        assert "together" in run("launch", "live", "--limit", "20%", fails=True)
        assert "has none" in run("launch", "live", "--cost-limit", "1", fails=True)
        assert "At most" not in run("launch", "live", "--no-limit")
        assert "Erased: 2 live decisions" in run("erase", "--unit", "1", "--unit", "2")


def test_a_guardrail_is_set_halts_and_is_removed(ctpsrl, service_url, name):
    def run(command, *words, **options):
        return ctpsrl(command, name, "live", *words, "--url", service_url, **options).text

    with Client(service_url) as client:
        (problem := client.problem(name)).put(
            actions=["none", "coupon"], reward={"values": [0, 1]}, metrics={"left": RATE, "b": RATE}
        )
        assert "NAME=HARM" in run("launch", "--guardrail", "left=2%", fails=True)
        told = run("launch", "--guardrail", "left=0.02", "--traffic", "50%")
        assert "The tolerated harm is 0.02 in 'left'. To halt beyond that" in told
        assert "0.02 in 'left', 0 in 'b'." in run("launch", "--guardrail", "b=0", "--halt-on-harm")
        agent = problem.agent("live")
        harm(agent, agent.decide_batch([{"baseline": "none"}] * 400))
        told = run("lift")
        assert "is halted by the guardrail on 'left'" in told
        assert "Its mean is 1 with the agent and 0 with the baseline." in told
        agent.record([{"episode": e["episode"], "reward": 0} for e in agent.decisions()])
        told = run("launch", "--per-day", "100", "--baseline", "none")
        assert "The forecast is for what happens if you resume it" in told
        assert "decides 50%" in run("launch", "--no-guardrail", "left")
        assert agent.get()["guardrails"] == {"b": 0}
        told = run("launch", "--traffic", "100%")
        assert "decides 95% of the traffic, which is the most that --halt-on-harm allows" in told
