"""An agent as it is shown: its settings, counts, released pairs and warnings."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from ctpsrl.agent.decision_maker import DecisionMaker
from ctpsrl.agent.records import Counters
from ctpsrl.agent.segmented_problem import SegmentedProblem
from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.domain.pagination import utc_datetime
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.counts import Table

CHANGES_SHOWN_SECONDS = 7 * 86_400
_CHANGES_LISTED, _CHANGES_NAMED = 100, 3
_MANY_PENDING = 100


@dataclass(frozen=True)
class AgentCounts:
    """`learned` decisions are in the posterior, `pending` ones not yet; `late` ones got an
    outcome after their deadline. The baseline's decisions are `observed` in place of learned."""

    episodes: int
    decisions: int
    learned: int
    pending: int
    late: int
    observed: int
    corrected: int


@dataclass(frozen=True)
class ReleasedRow:
    """A pair whose live outcomes contradict the logs, so that the agent now ignores those."""

    observation: str
    action: str
    table: Literal["reward", "transitions"]


@dataclass(frozen=True)
class ChangeRow:
    """A pair whose mean reward was seen `at` some time to have changed. With features, an action at
    all observations. `after` is null until it has been served again."""

    observation: str | None
    action: str
    at: datetime
    before: float
    after: float | None


@dataclass(frozen=True, kw_only=True)
class AgentView(AgentSettings):
    """`fitting` is true while a model of the features is being made. The last one serves.
    `halted` is true while `halt_on_harm` serves the baseline to all."""

    name: str
    counts: AgentCounts
    released: list[ReleasedRow]
    bounds_version: int
    warnings: list[str]
    created_at: datetime
    fitting: bool
    halted: bool
    changes: list[ChangeRow]


def view_of(
    name: str,
    problem: ProblemSpec,
    agent: DecisionMaker,
    counters: Counters,
    created_at: float,
    now: float,
    fitting: bool = False,
) -> AgentView:
    counts = AgentCounts(
        counters.episodes,
        counters.decisions,
        counters.learned,
        counters.pending,
        counters.late,
        counters.observed,
        counters.corrected,
    )
    released = [
        ReleasedRow(
            problem.observations[observation],
            problem.actions[action],
            "reward" if table == Table.REWARDS else "transitions",
        )
        for table, observation, action in sorted(agent.released)
    ]
    warnings = _warnings(agent.settings, counts, released)
    changes = _changes(problem, agent)
    if recent := [each for each in changes if each.at > utc_datetime(now - CHANGES_SHOWN_SECONDS)]:
        warnings.append(_changes_told(recent))
    if counters.out_of_range and not agent.settings.clip_rewards:
        warnings.append(
            f"{counters.out_of_range:,} rewards were refused for not being {problem.reward}. Those "
            "that were not sent again are learned as the nearest that is. Widen the problem's "
            "range, or set `clip_rewards`."
        )
    if counters.halted:
        warnings.append(
            "The agent has surely done worse than the baseline, so everyone now gets the baseline. "
            "See its lift. To go on all the same, set `halt_on_harm` to false."
        )
    if (
        isinstance(problem, SegmentedProblem)
        and counts.decisions
        and not problem.trees.divided.any()
    ):
        warnings.append(
            "The features play no part: the logs gave no segments when those were frozen. To learn "
            "them from the present logs, delete the problem's agents and create them again."
        )
    if problem.fits_features and (idle := agent.settings.idle_with_features()):
        names = ", ".join(f"`{name}`" for name in idle)
        warnings.append(
            f"With features, these settings have no effect: {names}. The agent finds out by itself "
            "how far to go by each log, and draws anew for every decision."
        )
    return AgentView(
        **vars(agent.settings),
        name=name,
        counts=counts,
        released=released,
        bounds_version=agent.bounds_version,
        warnings=warnings,
        created_at=utc_datetime(created_at),
        fitting=fitting,
        halted=bool(counters.halted),
        changes=changes,
    )


def _changes(problem: ProblemSpec, agent: DecisionMaker) -> list[ChangeRow]:
    """The latest first."""
    rows = []
    for (observation, action), change in sorted(agent.watches.changes().items()):
        since = agent.watches.current(agent.watches.key(observation, action))
        label = None if problem.fits_features else problem.observations[observation]
        after = since.total / since.lines if since else None
        rows.append(
            ChangeRow(label, problem.actions[action], utc_datetime(change.at), change.before, after)
        )
    return sorted(rows, key=lambda row: row.at, reverse=True)[:_CHANGES_LISTED]


def _changes_told(changes: list[ChangeRow]) -> str:
    named = [
        f"{each.action!r}{f' at {each.observation!r}' if each.observation else ''} "
        f"on {each.at:%Y-%m-%d at %H:%M} UTC"
        for each in changes[:_CHANGES_NAMED]
    ]
    more = f", and {len(changes) - len(named):,} more" * (len(changes) > len(named))
    return (
        f"Rewards have changed for {', '.join(named)}{more}. The agent has dropped its earlier "
        "outcomes there, and learns anew. If that is a surprise, check how rewards are reported."
    )


def _warnings(
    settings: AgentSettings, counts: AgentCounts, released: list[ReleasedRow]
) -> list[str]:
    warnings = []
    if settings.mode == "safe" and released:
        warnings.append(
            "Safe mode goes by the logs alone, and live outcomes have refuted some of them. It "
            "does not serve the released pairs. Withdraw the stale logs, or go back to learning."
        )
    # Not `pending`, which forgets the decisions that retention has removed unlearned.
    silent = counts.decisions - counts.learned - counts.observed
    if settings.reward_window is None and silent >= max(_MANY_PENDING, counts.decisions / 5):
        warnings.append(
            f"{silent:,} of {counts.decisions:,} decisions have no outcome. If only successes are "
            "reported, the agent learns that everything succeeds: report zeros too, or set "
            "`reward_window` and `default_reward`."
        )
    if counts.late >= max(_MANY_PENDING, (counts.learned + counts.observed) / 20):
        warnings.append(
            f"{counts.late:,} outcomes came after their deadline and were not learned. "
            "A longer `reward_window` would take them in."
        )
    return warnings
