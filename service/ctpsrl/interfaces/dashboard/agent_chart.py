"""What an agent believes and serves at one observation, beside what the logs allow."""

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
class Drawing:
    facts: Facts
    agent: AgentView
    served: Counter[tuple[int, int]]

    def met(self) -> Counter[int]:
        met = Counter[int]()
        for (observation, _), count in self.served.items():
            met[observation] += count
        return met

    def figure(self, observation: int, item: ObservationPolicy, page: int | None) -> Figure:
        problem, met = self.facts.problem, self.met()[observation]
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
            # Every verdict here leans on the refuted logs.
            tags: list[Tag] = [] if released else verdicts(self.facts, observation, action)
            if each.action in released:
                tags.append("released")
            if action in retired:
                tags.append("retired")
            share = self.served[observation, action] / met if met else None
            groups.append(Group(each.action, bars, tags, each.probability, served=share))
        return Figure(item.observation, groups, actions, tags=["released"] if released else [])
