"""The chart of what an agent believes and serves, beside the bounds from its logs."""

from collections import Counter
from dataclasses import dataclass

from ctpsrl.agent.action_probabilities import ObservationPolicy
from ctpsrl.agent.status import AgentView
from ctpsrl.interfaces.dashboard.figures import (
    Bar,
    Figure,
    Group,
    Tag,
    ends,
    groups_shown,
    ranked,
    verdicts,
)
from ctpsrl.reports.facts import Facts


@dataclass(frozen=True)
class AgentChart:
    """Draws an agent's figures. `served` counts recent decisions by observation and action."""

    facts: Facts
    agent: AgentView
    served: Counter[tuple[int, int]]

    def visits(self) -> Counter[int]:
        visits = Counter[int]()
        for (observation, _), count in self.served.items():
            visits[observation] += count
        return visits

    def figure(self, observation: int, item: ObservationPolicy, page: int | None) -> Figure:
        problem, visits = self.facts.problem, self.visits()[observation]
        released = {
            row.action for row in self.agent.released if row.observation == item.observation
        }
        retired = {problem.actions.find(label) for label in self.agent.retired}
        # An action may have been appended since the facts were read.
        found = ((problem.actions.find(each.action), each) for each in item.actions)
        odds = [(action, each) for action, each in found if action is not None]
        merits = [problem.shape.sign * each.value for _, each in odds]
        actions = groups_shown(ranked([each.probability for _, each in odds], merits), page)
        groups = []
        for action, each in (odds[place] for place in actions.items):
            bars = [
                Bar("Logs allow", "source", *ends(self.facts.values, observation, action)),
                Bar("Agent believes", "result", each.value_lower, each.value_upper, 0, each.value),
            ]
            # Once the logs are refuted here, the verdicts that rest on them are not shown.
            tags: list[Tag] = [] if released else verdicts(self.facts, observation, action)
            if each.action in released:
                tags.append("released")
            if action in retired:
                tags.append("retired")
            share = self.served[observation, action] / visits if visits else None
            groups.append(Group(each.action, bars, tags, each.probability, served=share))
        return Figure(item.observation, groups, actions, tags=["released"] if released else [])
