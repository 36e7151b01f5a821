"""Turn requests into decisions in a journal, so that each step is decided exactly once."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from ctpsrl.agent.decision_requests import DecisionContext, DecisionResponse
from ctpsrl.agent.journal import Choice, Journal, JournalChanges
from ctpsrl.agent.launch import arms
from ctpsrl.agent.launch.covariates import predicted_return
from ctpsrl.agent.records import (
    Arm,
    Decision,
    DecisionKey,
    Enrolment,
    OpenEpisode,
    Plan,
    Votes,
    allowed_text,
)
from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.domain.errors import Conflict, Invalid, Refusal, Unavailable
from ctpsrl.inference.counts import END
from ctpsrl.learners.base import Draw, Policy


def needing_plans(
    journal: Journal, contexts: Iterable[DecisionContext]
) -> dict[str, DecisionContext]:
    """Return the episodes that need a draw, each with the first context that needs it."""
    needing: dict[str, DecisionContext] = {}
    for context in contexts:
        if context.key not in journal.decisions and not _episode_for(journal, context):
            try:
                _check_request(journal, context)
            except Refusal:
                continue
            needing.setdefault(context.key[0], context)
    return needing


def is_replay(journal: Journal, context: DecisionContext) -> bool:
    """Return whether the request repeats a decision, and so changes nothing."""
    earlier = journal.decisions.get(context.key)
    return earlier is not None and (not context.fallback or earlier.source == "fallback")


def _episode_for(journal: Journal, context: DecisionContext) -> OpenEpisode | None:
    """Return the context's open episode, unless its policy can no longer serve the context."""
    if not (episode := journal.episodes.get(context.key[0])):
        return None
    if isinstance(policy := episode.policy, Draw):
        actions, fits = (
            len(policy.weights),
            policy.source == "safe" or policy.design == journal.design,
        )
    else:
        _, observations, actions = policy.ranking.shape
        fits = context.observation < observations
    # If the policy predates some actions and others are retired, it may rank no usable action.
    is_short = actions < len(journal.problem.actions) and journal.settings.retired
    return episode if fits and max(context.offered or (0,)) < actions and not is_short else None


def _check_request(
    journal: Journal, context: DecisionContext
) -> tuple[int | None, frozenset[int] | None]:
    """Check a new request, and return its baseline action and the actions that may be served.

    A baseline is required only if the user chose to split the traffic. Stopping or halting an agent
    must not make it refuse a request that it would have served.
    """
    (name, step), settings = context.key, journal.settings
    is_split = journal.traffic > 0 and settings.traffic < 1
    if name in journal.begun or name in journal.episodes:
        steps = [*filter(None, (journal.decisions.get((name, k)) for k in range(step)))]
        if name not in journal.episodes and steps and steps[-1].following == END:
            detail = f"Episode {name!r} terminated at step {steps[-1].step}. Begin a new one."
            raise Conflict("episode_ended", detail)
        if start := _start_of(journal, name):
            is_split = is_split and start.traffic is not None
            if context.unit not in (None, start.unit):
                detail = f"Episode {name!r} began with a different `unit`. Omit it in later steps."
                raise Conflict("decision_conflict", detail)
    offered = _without_retired(journal, context) if settings.retired else context.offered
    is_needed = is_split or context.fallback
    if (
        is_needed
        or context.baseline is not None
        or settings.default_action
        or settings.uses_baseline
    ):
        return arms.baseline_of(journal.problem, settings, context, is_needed), offered
    return None, offered


def _start_of(journal: Journal, name: str) -> OpenEpisode | Decision | None:
    """Return the open episode or, after a timeout, its first decision. Both have its arm."""
    if episode := journal.episodes.get(name):
        return episode
    if name not in journal.begun:
        return None
    steps = (journal.decisions.get((name, k)) for k in range(journal.problem.horizon))
    return next(filter(None, steps), None)


def _without_retired(journal: Journal, context: DecisionContext) -> frozenset[int]:
    """Remove the retired actions. If only the baseline is served, all of them may be retired."""
    offered = context.offered or frozenset(range(len(journal.problem.actions)))
    if left := offered - journal.settings.retired_actions(journal.problem):
        return left
    if not journal.traffic or context.fallback:
        return offered
    detail = "Every allowed action is `retired`. Allow another action, or restore a retired one."
    raise Invalid("all_retired", detail)


def _usual_action(journal: Journal, observation: int, offered: frozenset[int] | None) -> int:
    assert journal.logged_rows is not None
    return arms.usual_action(journal.logged_rows(), observation, offered)


def decide(
    journal: Journal, context: DecisionContext, plans: Mapping[str, Plan], changes: JournalChanges
) -> DecisionResponse | Refusal:
    """Make or replay one decision. `plans` must cover the episodes from `needing_plans`."""
    if earlier := journal.decisions.get(context.key):
        return _replay(journal, context, earlier, changes)
    (name, step), counters = context.key, journal.counters
    episode = _episode_for(journal, context) if journal.episodes else None
    try:
        baseline, offered = _check_request(journal, context)
    except Refusal as refusal:
        return refusal
    if not episode and name not in plans:
        return Unavailable("overtaken", "The agent changed just now. Try again.")
    terms: AgentSettings | OpenEpisode
    if journal.problem.horizon == 1:
        plan, terms, unit = plans[name], journal.settings, context.unit
        arm, traffic = _assign(journal, unit, baseline)
        counters.episodes += 1
    else:
        terms = episode or _start(journal, context, baseline, plans[name], changes)
        plan, traffic, unit = terms.policy, terms.traffic, terms.unit
        arm = terms.arm if journal.traffic else "baseline"
        counters.episodes += name not in journal.begun
        journal.begun.add(name)
    counters.decisions += 1
    counters.pending += 1
    if journal.follow:
        journal.recall(context)
    if isinstance(plan, Draw):
        assert journal.follow is not None
        plan = journal.follow(plan, context)
    ranking = plan.at(step, context.observation)
    unlogged = journal.unlogged and ranking.source == "safe" and journal.unlogged.get(context.key)
    if unlogged:
        plan = ranking = unlogged
    decision = journal.decisions[context.key] = Decision(
        name,
        step,
        counters.decisions,
        context.observation,
        allowed_text(context.allowed),
        ranking.actions[0],
        ranking.source,
        ranking.bounds_version,
        journal.now,
        None if terms.reward_window is None else journal.now + terms.reward_window,
        terms.default_reward,
    )
    decision.features, decision.traffic = context.features, traffic
    decision.unit, decision.baseline = unit, context.baseline
    decision.previous_action = context.previous_action
    decision.previous_reward = context.previous_reward
    rankings = plan.rankings if isinstance(plan, Votes) else [ranking]
    floor = journal.settings.min_probability
    arms.choose(decision, offered, rankings, floor, journal.settings.seed)
    if traffic and ranking.expected and not step and baseline is not None:
        changes.predicted[decision.number] = predicted_return(
            journal.problem, ranking.expected, decision.action, baseline, traffic
        )
    if unit is not None:
        journal.by_unit.setdefault(unit, []).append(decision)
    if baseline is not None and context.fallback:
        arms.fall_back(decision, baseline)
    elif arm == "baseline":
        if baseline is None:
            baseline = _usual_action(journal, context.observation, offered)
        arms.serve_baseline(decision, baseline)
    elif unlogged and context.baseline is not None:
        decision.action, decision.source, decision.probability = context.baseline, "baseline", None
        rankings = [ranking.led_by(context.baseline, "baseline", journal.problem.shape)]
        offered, floor = offered and offered | {context.baseline}, 0.0
    if journal.choices is not None:
        journal.choices.append(Choice(decision, offered, rankings, floor))
    if journal.problem.costs:
        decision.charge(journal.problem.shape.action_costs)
    if decision.traffic is not None and not step:
        changes.enrolled.append(Enrolment(decision.number, arm == "agent", decision.traffic, 1))
    changes.decided.append(decision)
    if step and (before := journal.decisions.get((name, step - 1))) and _awaits_next_step(before):
        journal.learn(before, decision, changes)
        changes.reported[name, step - 1] = before
    return response_of(journal, decision, replayed=False)


def _assign(journal: Journal, unit: str | None, baseline: int | None) -> tuple[Arm, float | None]:
    """Return a new episode's arm, and the traffic share if the episode counts for the lift."""
    if (traffic := journal.traffic) == 1 or (traffic and baseline is None):
        return "agent", None
    number = journal.counters.episodes
    return arms.arm_of(journal.salt, journal.settings.seed, unit, number, traffic), traffic


def _start(
    journal: Journal,
    context: DecisionContext,
    baseline: int | None,
    policy: Plan,
    changes: JournalChanges,
) -> OpenEpisode:
    """Open an episode, or replace an open episode's policy while keeping everything else."""
    assert isinstance(policy, Policy | Draw)
    name, settings = context.key[0], journal.settings
    expires_at = journal.now + settings.episode_timeout
    episode = OpenEpisode(policy, expires_at, settings.reward_window, settings.default_reward)
    if isinstance(earlier := _start_of(journal, name), OpenEpisode):
        episode = replace(earlier, policy=policy)
    elif earlier:
        episode.arm, episode.traffic, episode.unit = earlier.arm, earlier.traffic, earlier.unit
    else:
        episode.unit = context.unit
        episode.arm, episode.traffic = _assign(journal, context.unit, baseline)
    journal.episodes[name] = changes.started[name] = episode
    return episode


def _replay(
    journal: Journal, context: DecisionContext, earlier: Decision, changes: JournalChanges
) -> DecisionResponse | Refusal:
    if earlier.observation != context.observation:
        differs = "another observation"
    elif earlier.allowed != allowed_text(context.allowed):
        differs = "other allowed actions"
    elif earlier.features != context.features:
        differs = "other features"
    elif earlier.baseline != context.baseline:
        differs = "another baseline"
    elif context.unit not in (None, earlier.unit):
        differs = "another unit"
    elif is_replay(journal, context):
        return response_of(journal, earlier, replayed=True)
    elif context.baseline is None or earlier.learned_at is not None:
        detail = "A `fallback` needs its `baseline`, and must come before its outcome is final."
        return Conflict("decision_conflict", detail)
    else:
        if earlier.traffic is not None and not earlier.step:
            is_agent = earlier.arm == "agent"
            changes.enrolled.append(Enrolment(earlier.number, is_agent, earlier.traffic, -1))
        if earlier.arm == "agent":
            changes.withdrawn.append((earlier.number, earlier.action))
        arms.fall_back(earlier, context.baseline)
        earlier.charge(journal.problem.shape.action_costs)
        changes.fell_back[context.key] = earlier
        return response_of(journal, earlier, replayed=False)
    return Conflict(
        "decision_conflict",
        f"Step {earlier.step} of episode {earlier.episode!r} was already decided for {differs}. "
        "Repeat the original request, or use a new step or episode.",
    )


def revised(
    journal: Journal, response: DecisionResponse | Refusal, own: Mapping[DecisionKey, Decision]
) -> DecisionResponse | Refusal:
    """Return the response again, if it is for one of these decisions, which may have changed."""
    if isinstance(response, Refusal) or not (
        decision := own.get((response.episode, response.step))
    ):
        return response
    return response_of(journal, decision, response.replayed)


def response_of(journal: Journal, decision: Decision, replayed: bool) -> DecisionResponse:
    observation = journal.problem.observations[decision.observation]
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
    """Return whether a reported outcome is only waiting for the next step to give its features."""
    is_reported = decision.reward is not None and decision.following is not None
    return is_reported and decision.learned_at is None and decision.deadline is None
