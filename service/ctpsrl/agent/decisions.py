"""The rules by which a question becomes a decision in a journal, exactly once."""

from collections.abc import Iterable, Mapping

from ctpsrl.agent.decision_requests import DecisionContext, DecisionResponse
from ctpsrl.agent.journal import Journal, JournalChanges
from ctpsrl.agent.launch import arms
from ctpsrl.agent.records import (
    Arm,
    Decision,
    OpenEpisode,
    Plan,
    Policy,
    allowed_text,
)
from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.domain.errors import Conflict, Invalid, Refusal, Unavailable
from ctpsrl.inference.counts import END


def needing_plans(
    journal: Journal, questions: Iterable[DecisionContext]
) -> dict[str, DecisionContext]:
    """The episodes that need a draw, each with the question at which it first does."""
    needing: dict[str, DecisionContext] = {}
    for question in questions:
        if question.key not in journal.decisions and not _episode_for(journal, question):
            try:
                _admit(journal, question)
            except Refusal:
                continue
            needing.setdefault(question.key[0], question)
    return needing


def is_replay(journal: Journal, question: DecisionContext) -> bool:
    """Whether it can be answered with no change."""
    earlier = journal.decisions.get(question.key)
    return earlier is not None and (not question.fallback or earlier.source == "fallback")


def _episode_for(journal: Journal, question: DecisionContext) -> OpenEpisode | None:
    episode = journal.episodes.get(question.key[0])
    if not episode or not question.fits(episode.policy):
        return None
    # Once some are retired, an action that the policy lacks may be the only one left.
    is_short = episode.policy.ranking.shape[2] < len(journal.problem.actions)
    return None if is_short and journal.settings.retired else episode


def _admit(journal: Journal, question: DecisionContext) -> tuple[int | None, frozenset[int] | None]:
    """A new decision's baseline and the actions that the agent may serve, or its refusal."""
    (name, step), is_split = question.key, journal.traffic < 1 or question.fallback
    if episode := journal.episodes.get(name):
        is_split = episode.traffic is not None or not journal.traffic or question.fallback
        if question.unit not in (None, episode.unit):
            detail = f"Episode {name!r} began with another `unit`. Leave it out after that."
            raise Conflict("decision_conflict", detail)
    elif name in journal.begun:
        for earlier in filter(None, (journal.decisions.get((name, k)) for k in range(step))):
            if earlier.following == END:
                detail = f"Episode {name!r} terminated at step {earlier.step}. Begin a new one."
                raise Conflict("episode_ended", detail)
    settings = journal.settings
    offered = _unretired(journal, question) if settings.retired else question.offered
    if is_split or question.baseline is not None or settings.uses_baseline:
        return arms.baseline_of(journal.problem, settings, question, is_split), offered
    return None, offered


def _unretired(journal: Journal, question: DecisionContext) -> frozenset[int]:
    """The baseline is the caller's own, and may be retired."""
    offered = question.offered or frozenset(range(len(journal.problem.actions)))
    if left := offered - journal.settings.retired_actions(journal.problem):
        return left
    if not journal.traffic or question.fallback:
        return offered
    detail = "Every action that is allowed here is `retired`. Allow another, or bring one back."
    raise Invalid("all_retired", detail)


def _require_safe_action(
    journal: Journal, question: DecisionContext, offered: frozenset[int] | None
) -> None:
    if journal.servable is None or not journal.traffic or question.fallback:
        return
    if not any(
        offered is None or a in offered for a in journal.servable[question.observation].nonzero()[0]
    ):
        label = journal.problem.label_of(question.observation)
        raise Conflict(
            "no_safe_action",
            f"In safe mode the agent goes by the logs. At {label!r} "
            "they have no allowed action, or live outcomes have refuted it. Give the agent a "
            "`default_action`, upload logs, or set `mode` to `learn`.",
        )


def decide(
    journal: Journal, question: DecisionContext, plans: Mapping[str, Plan], changes: JournalChanges
) -> DecisionResponse | Refusal:
    """`plans` has one for each episode that `needing_plans` named."""
    if earlier := journal.decisions.get(question.key):
        return _replay(journal, question, earlier, changes)
    (name, step), counters = question.key, journal.counters
    episode = _episode_for(journal, question) if journal.episodes else None
    try:
        baseline, offered = _admit(journal, question)
        if journal.servable is not None and not episode:
            _require_safe_action(journal, question, offered)
    except Refusal as refusal:
        return refusal
    if not episode and name not in plans:
        return Unavailable("overtaken", "The agent's settings changed just now. Try again.")
    terms: AgentSettings | OpenEpisode
    if journal.problem.horizon == 1:
        plan, terms, unit = plans[name], journal.settings, question.unit
        arm, traffic = _assign(journal, unit)
        counters.episodes += 1
    else:
        terms = episode or _start(journal, question, plans[name], changes)
        plan, traffic, unit = terms.policy, terms.traffic, terms.unit
        arm = terms.arm if journal.traffic else "baseline"
        counters.episodes += name not in journal.begun
        journal.begun.add(name)
    counters.decisions += 1
    counters.pending += 1
    ranking = plan.at(step, question.observation)
    actions = ranking.actions
    decision = journal.decisions[question.key] = Decision(
        name,
        step,
        counters.decisions,
        question.observation,
        allowed_text(question.allowed),
        actions[0] if offered is None else next(a for a in actions if a in offered),
        ranking.source,
        ranking.bounds_version,
        journal.now,
        None if terms.reward_window is None else journal.now + terms.reward_window,
        terms.default_reward,
    )
    decision.features, decision.traffic = question.features, traffic
    decision.unit, decision.baseline = unit, question.baseline
    if journal.settings.min_probability:
        arms.apply_floor(decision, offered, plan, journal.settings)
    if ranking.expected is not None:
        decision.expected = ranking.expected[decision.action]
    if unit is not None:
        journal.by_unit.setdefault(unit, []).append(decision)
    if baseline is not None and question.fallback:
        arms.fall_back(decision, baseline)
    elif baseline is not None and arm == "baseline":
        arms.serve_baseline(decision, baseline)
    changes.decided.append(decision)
    if step and (before := journal.decisions.get((name, step - 1))) and _awaits_next_step(before):
        journal.learn(before, decision, changes)
        changes.reported[name, step - 1] = before
    return _answer(journal, decision, replayed=False)


def _assign(journal: Journal, unit: str | None) -> tuple[Arm, float | None]:
    if (traffic := journal.traffic) == 1:
        return "agent", None
    number = journal.counters.episodes
    return arms.arm_of(journal.salt, journal.settings.seed, unit, number, traffic), traffic


def _start(
    journal: Journal, question: DecisionContext, policy: Plan, changes: JournalChanges
) -> OpenEpisode:
    """One that only needs a new policy, for a label that was appended, stays in its arm."""
    assert isinstance(policy, Policy)
    name, settings = question.key[0], journal.settings
    expires_at = journal.now + settings.episode_timeout
    episode = OpenEpisode(policy, expires_at, settings.reward_window, settings.default_reward)
    if earlier := journal.episodes.get(name):
        episode.arm, episode.traffic, episode.unit = earlier.arm, earlier.traffic, earlier.unit
    else:
        episode.unit, (episode.arm, episode.traffic) = (
            question.unit,
            _assign(journal, question.unit),
        )
    journal.episodes[name] = changes.started[name] = episode
    return episode


def _replay(
    journal: Journal, question: DecisionContext, earlier: Decision, changes: JournalChanges
) -> DecisionResponse | Refusal:
    label_of = journal.problem.label_of
    if label_of(earlier.observation) != label_of(question.observation):
        differs = "another observation"
    elif earlier.allowed != allowed_text(question.allowed):
        differs = "other allowed actions"
    elif earlier.features != question.features:
        differs = "other features"
    elif earlier.baseline != question.baseline:
        differs = "another baseline"
    elif question.unit not in (None, earlier.unit):
        differs = "another unit"
    elif is_replay(journal, question):
        return _answer(journal, earlier, replayed=True)
    elif question.baseline is None or earlier.learned_at is not None:
        detail = "A `fallback` needs its `baseline`, and must come before its outcome is final."
        return Conflict("decision_conflict", detail)
    else:
        arms.fall_back(earlier, question.baseline)
        changes.fell_back[question.key] = earlier
        return _answer(journal, earlier, replayed=False)
    return Conflict(
        "decision_conflict",
        f"Step {earlier.step} of episode {earlier.episode!r} was decided for {differs}. "
        "Ask as before, or use a new step or episode.",
    )


def _answer(journal: Journal, decision: Decision, replayed: bool) -> DecisionResponse:
    observation = journal.problem.label_of(decision.observation)
    action, recommended = journal.problem.actions[decision.action], decision.recommended
    return DecisionResponse(
        decision.episode,
        decision.step,
        observation,
        action,
        decision.action,
        replayed,
        decision.arm,
        action if recommended is None else journal.problem.actions[recommended],
        decision.probability,
    )


def _awaits_next_step(decision: Decision) -> bool:
    """Nothing else keeps a reported outcome with no deadline from being learned."""
    return decision.learned_at is None and decision.deadline is None and decision.reward is not None
