"""Short cuts for the requests to which none of the optional rules apply.

Checking every rule for every item of a batch takes longer than drawing from the posterior. So the
agent's settings are checked once, and a plain item skips the rules. The result must be exactly that
of `decisions` and `transitions`, which handle all other items. A test compares them.
"""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any

from ctpsrl.agent import transitions
from ctpsrl.agent.decision_requests import DecisionContext, DecisionResponse
from ctpsrl.agent.journal import Journal, JournalChanges
from ctpsrl.agent.outcomes import Transition, TransitionResponse
from ctpsrl.agent.records import Decision
from ctpsrl.domain.errors import Refusal
from ctpsrl.domain.live_requests import TransitionIn

# These follow from the model, so that a transition with a new kind of field is never plain.
_OPTIONAL = {
    name: field.default
    for name, field in TransitionIn.model_fields.items()
    if name not in ("episode", "step", "reward")
}
_OPTIONS_OF_TRANSITION, _NO_OPTIONS_OF_TRANSITION = attrgetter(*_OPTIONAL), (*_OPTIONAL.values(),)


def new_episodes(
    journal: Journal, contexts: Sequence[DecisionContext]
) -> dict[str, DecisionContext] | None:
    """Return the contexts by episode if each is to get its ranking's first action, or else None."""
    problem, settings = journal.problem, journal.settings
    if (
        problem.horizon > 1
        or problem.features
        or problem.costs
        or settings.traffic < 1.0
        or settings.halt_on_harm
        or settings.uses_baseline
        or settings.retired
        or settings.min_probability
        or settings.limit
        or settings.mode == "safe"
    ):
        return None
    decided, found = journal.decisions, {}
    for each in contexts:
        is_bare = each.offered is None and each.baseline is None and each.unit is None
        if not is_bare or each.fallback or each.key in decided:
            return None
        found[each.key[0]] = each
    return found if len(found) == len(contexts) else None


def decide(
    journal: Journal,
    contexts: Sequence[DecisionContext],
    rankings: Mapping[str, Any],
    changes: JournalChanges,
) -> list[DecisionResponse | Refusal]:
    """Decide contexts for which `new_episodes` is not None."""
    counters, settings, now = journal.counters, journal.settings, journal.now
    deadline = None if settings.reward_window is None else now + settings.reward_window
    observations, actions = journal.problem.observations, journal.problem.actions
    responses: list[DecisionResponse | Refusal] = []
    for number, context in enumerate(contexts, counters.decisions + 1):
        name, observation = context.key[0], context.observation
        ranking = rankings[name]
        action = ranking.actions[0]
        decision = journal.decisions[context.key] = Decision(
            name,
            0,
            number,
            observation,
            None,
            action,
            ranking.source,
            ranking.bounds_version,
            now,
            deadline,
            settings.default_reward,
        )
        changes.decided.append(decision)
        label = actions[action]
        responses.append(
            DecisionResponse(
                name, 0, observations[observation], label, action, False, "agent", label, None
            )
        )
    counters.episodes += len(contexts)
    counters.decisions += len(contexts)
    counters.pending += len(contexts)
    return responses


def record(
    journal: Journal, given: Sequence[Transition], changes: JournalChanges
) -> list[TransitionResponse | Refusal]:
    """Record transitions, with a short cut for the first and final reward of a single step."""
    decisions = journal.decisions if journal.problem.horizon == 1 else {}
    admits, now = journal.problem.reward.admits, journal.now
    responses: list[TransitionResponse | Refusal] = []
    for each in given:
        key, reward = (each.episode or "", each.step or 0), each.reward
        if (
            (decision := decisions.get(key))
            and decision.reward is decision.learned_at is decision.deadline is None
            and decision.event is decision.reports is None
            and reward is not None
            and _OPTIONS_OF_TRANSITION(each) == _NO_OPTIONS_OF_TRANSITION
            and admits(reward)
        ):
            decision.reward = decision.learned_reward = reward
            decision.rewarded_at = decision.learned_at = now
            journal.count_as_final(decision, changes)
            changes.reported[key] = decision
            responses.append(TransitionResponse(decision.episode, 0, "recorded"))
        else:
            responses.append(transitions.record(journal, each, changes))
    return responses
