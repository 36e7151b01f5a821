"""Prometheus metrics. Counters are per process; gauges come from the database, so all agree."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from ctpsrl.app.agents.launch import guardrail_states
from ctpsrl.app.context import Context
from ctpsrl.domain.errors import NotFound, Unavailable
from ctpsrl.storage.sql import agents as agent_store
from ctpsrl.storage.sql.database import Database

PROCESS = CollectorRegistry()
ProcessCollector(registry=PROCESS)

LATENCY = Histogram(
    "ctpsrl_request_seconds",
    "Time from a request's arrival to the end of its answer.",
    ["method", "route", "status"],
    buckets=[0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 2.5, 10, 60],
    registry=PROCESS,
)
DRAWS = Counter("ctpsrl_draws", "Posterior draws made for decisions.", registry=PROCESS)
DECISIONS = Counter("ctpsrl_decisions", "Decisions stored.", registry=PROCESS)
LEARNED = Counter("ctpsrl_learned", "Decisions added to a posterior.", registry=PROCESS)
FALLBACKS = Counter("ctpsrl_fallbacks", "Fallbacks that clients reported.", registry=PROCESS)
_COUNTERS = {"draws": DRAWS, "decisions": DECISIONS, "learned": LEARNED, "fallbacks": FALLBACKS}

_GAUGES = {
    "pending": "Decisions that are not learned yet.",
    "settled": "Decisions whose outcome is final, in either arm.",
    "late": "Decisions with an outcome that came after the deadline.",
    "out_of_range": "Rewards outside the range that were refused while a deadline ran.",
    "changes": "Pairs whose rewards were seen to change in the last seven days.",
    "conflicts": "Pairs whose datasets disagree, in the bounds that the agent uses.",
    "releases": "Pairs in which the guard has dropped the logs.",
}


class AgentGauges(Collector):
    def __init__(self, database: Database, context: Context) -> None:
        self._database, self._context = database, context

    def collect(self) -> Iterator[GaugeMetricFamily]:
        try:
            with self._database.read() as connection:
                agents, up = agent_store.gauges(connection), True
            about_harm = self._about_harm(agents)
        except Unavailable:
            # An outage is when the other metrics matter most, so the scrape still succeeds.
            agents, up, about_harm = [], False, []
        yield GaugeMetricFamily("ctpsrl_database_up", "Whether the database answers.", up)
        for name, meaning in _GAUGES.items():
            family = GaugeMetricFamily(f"ctpsrl_{name}", meaning, labels=["problem", "agent"])
            for row in agents:
                family.add_metric([row.problem, row.agent], getattr(row, name))
            yield family
        yield from about_harm

    def _about_harm(self, agents: Iterable[Any]) -> list[GaugeMetricFamily]:
        labels = ["problem", "agent", "metric"]
        meaning = "Whether harm has halted the agent, so that everyone gets the baseline."
        halted = GaugeMetricFamily("ctpsrl_halted", meaning, labels=labels)
        meaning = "Whether a metric is surely harmed by more than its guardrail allows."
        exceeded = GaugeMetricFamily("ctpsrl_guardrail_exceeded", meaning, labels=labels)
        for row in agents:
            cause, states = None, dict[str, bool]()
            if row.guardrails:
                with suppress(NotFound):
                    cause, states = guardrail_states(self._context, row.problem, row.agent)
            # Only an agent that a guardrail has halted gets the label `metric`.
            metric = [cause] if cause and cause in states else []
            halted.add_metric([row.problem, row.agent, *metric], bool(row.halted))
            for name, is_exceeded in states.items():
                exceeded.add_metric([row.problem, row.agent, name], is_exceeded)
        return [halted, exceeded]


def count(metric: str, amount: int) -> None:
    """Add to a counter that the use cases know by name."""
    _COUNTERS[metric].inc(amount)
