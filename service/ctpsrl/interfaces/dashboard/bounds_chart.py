"""The chart of each dataset's intervals at an observation, and of their intersection."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ctpsrl.inference.counts import Table
from ctpsrl.inference.values import Interval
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
from ctpsrl.reports.summary import ConflictingRow

_DATASETS_DRAWN = 6

Measure = Literal["return", "reward", "next"]


@dataclass(frozen=True)
class BoundsChart:
    """Draws a report's figures. `colours` covers unselected datasets too, so colours are stable."""

    facts: Facts
    measure: Measure
    colours: dict[str, int]
    conflicts: list[ConflictingRow]

    def figure(self, observation: int, page: int | None) -> Figure:
        draw = self._outcomes if self.measure == "next" else self._actions
        return draw(observation, page)

    def _actions(self, observation: int, page: int | None) -> Figure:
        facts, is_return = self.facts, self.measure == "return"
        lower, upper = (end[observation] for end in facts.gains)
        is_safe = np.arange(len(lower)) == facts.safe[observation]
        is_open, conflict = ~facts.ruled_out[observation], facts.conflict[observation]
        order = ranked(is_safe, is_open, conflict, lower, upper)
        listing = groups_shown([a for a in order if facts.available[observation, a]], page)
        sources = [*facts.by_dataset.values(), facts]
        intervals = [source.values if is_return else source.rewards for source in sources]
        groups = [
            self._group(observation, action, intervals, (observation, action))
            for action in listing.items
        ]
        floor = float(facts.assured[observation]) if is_return else None
        label = facts.problem.observations[observation]
        return Figure(label, groups, listing, floor, self._tags(observation))

    def _outcomes(self, observation: int, page: int | None) -> Figure:
        """Draw the next observations that some dataset has seen, by descending lower bound."""
        problem, together = self.facts.problem, self.facts
        sources = (*together.by_dataset.values(), together)
        intervals = [each.transitions(observation) for each in sources]
        surest = np.max([interval.lower for interval in intervals], axis=0)
        conflicts = together.evidence.bounds[Table.TRANSITIONS].conflict
        conflict = conflicts.reshape(-1, len(problem.actions))[observation]
        seen = np.argwhere(surest).tolist() or [[int(self.facts.safe[observation]), 0]]
        order = ranked([conflict[a] for a, _ in seen], [surest[a, y] for a, y in seen])
        listing, outcomes = groups_shown(order, page), (*problem.observations, "the episode's end")
        groups = [
            replace(
                self._group(observation, action, intervals, (action, outcome)),
                tags=["conflict"] if conflict[action] else [],
                outcome=outcomes[outcome],
            )
            for action, outcome in (seen[index] for index in listing.items)
        ]
        return Figure(outcomes[observation], groups, listing, tags=self._tags(observation))

    def _tags(self, observation: int) -> list[Tag]:
        flags: dict[Tag, bool] = {
            "decided": self.facts.decided[observation],
            "conflict": bool(self.facts.conflict[observation].any()),
        }
        return [tag for tag, holds in flags.items() if holds]

    def _group(
        self, observation: int, action: int, intervals: list[Interval], cell: tuple[int, int]
    ) -> Group:
        """Draw one action. `intervals` holds each dataset's, followed by their intersection."""
        *apart, joint = (ends(interval, *cell) for interval in intervals)
        own = [
            Bar(
                name,
                "source",
                *pair,
                colour=self.colours.get(name, 0),
                lines=source.rows[observation, action],
            )
            for (name, source), pair in zip(self.facts.by_dataset.items(), apart, strict=True)
        ]
        facts, label = self.facts, self.facts.problem.actions[action]
        tags = verdicts(facts, observation, action)
        if not facts.ruled_out[observation, action] and not facts.decided[observation]:
            tags.insert("safe" in tags, "open")
        name = facts.naming.action_label(label)
        if len(own) == 1:
            return Group(name, [Bar(own[0].label, "result", *joint, lines=own[0].lines)], tags)
        pair = facts.problem.observations[observation], label
        here = [each for each in self.conflicts if (each.observation, each.action) == pair]
        drawn = _most_informative(own, {name for each in here for name in each.datasets})
        is_span = self._spans_datasets(observation, action)
        result = Bar("If any one is right" if is_span else "Together", "result", *joint)
        return Group(name, [*drawn, result], tags, not_drawn=len(own) - len(drawn))

    def _spans_datasets(self, observation: int, action: int) -> bool:
        pair = observation * len(self.facts.problem.actions) + action
        bounds = self.facts.evidence.bounds
        tables = {"reward": [Table.REWARDS], "next": [Table.TRANSITIONS]}.get(self.measure, bounds)
        return any(bounds[table].conflict[pair] for table in tables)


def _most_informative(bars: list[Bar], disagreeing: set[str]) -> list[Bar]:
    """Choose the datasets that disagree, the two that set the ends, and then the narrowest."""
    inner = max(bars, key=lambda bar: bar.lower), min(bars, key=lambda bar: bar.upper)

    def rank(bar: Bar) -> tuple[bool, bool, float]:
        return bar.label not in disagreeing, bar not in inner, bar.upper - bar.lower

    chosen = sorted(bars, key=rank)[: max(_DATASETS_DRAWN, len(disagreeing))]
    return [bar for bar in bars if bar in chosen]
