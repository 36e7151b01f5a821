"""The view of an agent that users get: its settings, counts, released pairs and warnings."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Literal

from ctpsrl.agent.decision_maker import DecisionMaker
from ctpsrl.agent.launch.guardrails import REWARD, halted_by
from ctpsrl.agent.limit.pacing import Spending
from ctpsrl.agent.records import Counters
from ctpsrl.domain.action_limit import Limit
from ctpsrl.domain.agent_settings import MOST_TRAFFIC_WHILE_WATCHED, AgentSettings
from ctpsrl.domain.pagination import utc_datetime
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.counts import Table
from ctpsrl_client.messages import Message, Option

CHANGES_SHOWN_SECONDS = 7 * 86_400
_CHANGES_LISTED, _CHANGES_NAMED = 100, 3
_ACTIONS_NAMED = 5
_MANY_PENDING = 100
_MANY_UNKNOWN = 0.05


@dataclass(frozen=True)
class AgentCounts:
    """The agent has `learned` from some decisions, and others are still `pending`.

    `late` decisions got an outcome after their deadline. Decisions in the baseline arm count as
    `observed` instead of `learned`.
    """

    episodes: int
    decisions: int
    learned: int
    pending: int
    late: int
    observed: int
    corrected: int


@dataclass(frozen=True)
class ReleasedRow:
    """A pair whose logs the agent now ignores, because live outcomes contradict them."""

    observation: str
    action: str
    table: Literal["reward", "transitions"]


@dataclass(frozen=True)
class ChangeRow:
    """A pair whose mean reward was found to have changed `at` some time.

    With features, `observation` is null, because a change applies to the action everywhere. `after`
    is the mean from then until the next change. It is null until the action has been served again,
    and if the next change at the observation was another action's.
    """

    observation: str | None
    action: str
    at: datetime
    before: float
    after: float | None


@dataclass(frozen=True)
class LimitStatus:
    """How the agent stands against its limit, over the `decisions` of its arm since that was set.

    `used` is their share of limited actions or their mean cost, and is null before the first. The
    `price` is the net reward that a case must gain to get a limited action, or for each unit of
    cost. It is 0 while the limit does not bind. The wording of `statement` may change.
    """

    decisions: int
    used: float | None
    price: float
    statement: str


@dataclass(frozen=True, kw_only=True)
class AgentView(AgentSettings):
    """An agent's settings and state.

    `fitting` is true while a new model of the features is being fitted, and the previous one
    serves. `halted` is true while `halt_on_harm` serves the baseline to everyone. It was then
    `halted_by` the metric of this name, or by the `reward`.
    """

    name: str
    counts: AgentCounts
    released: list[ReleasedRow]
    bounds_version: int
    warnings: list[str]
    created_at: datetime
    fitting: bool
    halted: bool
    halted_by: str | None
    changes: list[ChangeRow]
    limit_status: LimitStatus | None


def view_of(
    name: str,
    problem: ProblemSpec,
    agent: DecisionMaker,
    counters: Counters,
    created_at: float,
    now: float,
    fitting: bool = False,
    spending: Spending | None = None,
) -> AgentView:
    counts = AgentCounts(*(getattr(counters, each.name) for each in fields(AgentCounts)))
    learner = agent.learner
    released = [
        ReleasedRow(
            problem.observations[observation],
            problem.actions[action],
            "reward" if table == Table.REWARDS else "transitions",
        )
        for table, observation, action in sorted(learner.released | learner.refuted())
    ]
    warnings = _warnings(agent.settings, counts, released)
    changes = _changes(problem, agent)
    if recent := [each for each in changes if each.at > utc_datetime(now - CHANGES_SHOWN_SECONDS)]:
        warnings.append(_change_warning(recent))
    if counters.out_of_range and not agent.settings.clip_rewards:
        warnings.append(
            f"{counters.out_of_range:,} rewards were refused because they were not "
            f"{problem.reward}. Any that were not sent again are learned as the nearest valid "
            "reward. Widen the problem's range, or set `clip_rewards`."
        )
    if agent.settings.halt_on_harm and agent.settings.traffic > MOST_TRAFFIC_WHILE_WATCHED:
        warnings.append(
            Message(
                "Harm shows only by comparison. So with {option}, {share:.0%} of the episodes get "
                "their baseline action. Requests without one are not watched.",
                code="held_back",
                option=Option("halt_on_harm"),
                share=1 - MOST_TRAFFIC_WHILE_WATCHED,
            )
        )
    if cause := halted_by(problem, counters.halted):
        warnings.append(_halt_warning(cause))
    if agent.settings.guardrails and not agent.settings.halt_on_harm:
        template = (
            "The guardrails are only reported in the lift. To make them halt the agent, turn on "
            "{option}."
        )
        warnings.append(Message(template, code="not_halting", option=Option("halt_on_harm")))
    if problem.features and (idle := agent.settings.idle_with_features(problem.horizon)):
        names = ", ".join(f"`{name}`" for name in idle)
        warnings.append(
            f"With features, these settings have no effect: {names}. The agent learns by itself "
            "how far to trust each log, and makes a new draw for every episode."
        )
    status, limit = None, agent.settings.limit
    if spending and limit and agent.budget:
        status = _limit_status(limit, spending)
        if spending.is_overdrawn(agent.budget):
            warnings.append(
                "The agent is over its limit, because too many requests left it no cheaper action. "
                "It serves the cheapest allowed action until it has made up for that. Check the "
                "requests' `allowed` actions, or raise the limit."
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
        halted_by=cause,
        changes=changes,
        limit_status=status,
    )


def _halt_warning(cause: str) -> Message:
    template = (
        "The agent's lift shows that it did worse than the baseline, so everyone now gets the "
        "baseline. To continue anyway, turn off {option}."
        if cause == REWARD
        else "The agent harmed {cause!r} by more than its guardrail allows, so everyone now gets "
        "the baseline. To continue anyway, raise or remove that guardrail, or turn off {option}."
    )
    return Message(template, code="halted", cause=cause, option=Option("halt_on_harm"))


def _limit_status(limit: Limit, spending: Spending) -> LimitStatus:
    count, price = spending.decisions, spending.price
    used = max(spending.used, 0.0) / count if count else None
    if "cost" in limit:
        rule = f"The mean cost of a decision is limited to {limit['cost']:g}."
        so_far = f"So far it is {used or 0:.3g}"
        terms = "an action must gain that much, net, for each unit that it costs"
    else:
        named = [*map(repr, limit["actions"][:_ACTIONS_NAMED])]
        named += ["another limited action"] * (len(limit["actions"]) > len(named))
        rule = f"At most {100 * limit['share']:.6g}% of the decisions get {' or '.join(named)}."
        so_far = f"So far the share is {used or 0:.1%}"
        terms = f"a case must gain that much, net, to get {'one' if len(named) > 1 else 'it'}"
    sentences = [rule, f"{so_far}, over {count:,} decision{'s' * (count > 1)}."]
    if not count:
        sentences[1] = "The agent has served no decision under this limit yet."
    if price:
        sentences.append(f"The price is {price:.3g}: {terms}.")
    elif spending.demand.cases:
        sentences.append("The limit does not bind, so the price is 0.")
    return LimitStatus(count, used, price, " ".join(sentences))


def about_unknown_categories(shares: Mapping[str, float]) -> list[str]:
    return [
        f"In {share:.0%} of the recent decisions, {name!r} had a value that is rare or absent in "
        "the logs and outcomes that the model was fitted to. Such values are treated as missing "
        "until the next fit. If they are other names for logged values, send the logged names."
        for name, share in shares.items()
        if share >= _MANY_UNKNOWN
    ]


def _changes(problem: ProblemSpec, agent: DecisionMaker) -> list[ChangeRow]:
    """List the detected changes, latest first."""
    rows = []
    for (observation, action), change in sorted(agent.detectors.changes().items()):
        since = agent.detectors.current(agent.detectors.key(observation, action))
        label = None if agent.detectors.has_features else problem.observations[observation]
        after = since.total / since.lines if since else None
        for changed, at, before in [(action, change.at, change.before), *change.earlier]:
            known = after if changed == action else None
            rows.append(ChangeRow(label, problem.actions[changed], utc_datetime(at), before, known))
            # The mean before a change is the mean after the one that it follows.
            action, after = changed, before
    return sorted(rows, key=lambda row: row.at, reverse=True)[:_CHANGES_LISTED]


def _change_warning(changes: list[ChangeRow]) -> str:
    named = [
        f"{each.action!r}{f' at {each.observation!r}' if each.observation else ''} "
        f"on {each.at:%Y-%m-%d at %H:%M} UTC"
        for each in changes[:_CHANGES_NAMED]
    ]
    more = f", and {len(changes) - len(named):,} more" * (len(changes) > len(named))
    return (
        f"Rewards have changed for {', '.join(named)}{more}. The agent has dropped its earlier "
        "outcomes there and is learning again. If this is unexpected, check how rewards are "
        "reported."
    )


def _warnings(
    settings: AgentSettings, counts: AgentCounts, released: list[ReleasedRow]
) -> list[str]:
    warnings = []
    if settings.mode == "safe" and released:
        warnings.append(
            "Safe mode relies on the logs alone, and live outcomes have refuted some of them. It "
            "does not serve the released pairs. Withdraw the stale logs, or set `mode` to `learn`."
        )
    # `pending` would miss the decisions that retention removed before they were learned.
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
            "A longer `reward_window` would include them."
        )
    return warnings
