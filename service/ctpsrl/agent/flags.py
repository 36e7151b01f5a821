"""The rules by which a flag's evaluation repeats an earlier decision instead of making one.

As far as they can, the rules end a decision at the same moment in both arms. Otherwise one arm
would get more episodes for the same purchases, and the lift would be biased.
"""

from dataclasses import replace

from ctpsrl.agent.decision_requests import DecisionContext, DecisionResponse
from ctpsrl.agent.decisions import response_of
from ctpsrl.agent.journal import Journal
from ctpsrl.agent.launch import arms
from ctpsrl.agent.records import Decision
from ctpsrl.agent.reports import REWARD, reports_of, standing

# How long a decision without a reward window is repeated. It is the usual length of a web session.
REPEAT_SECONDS = 30 * 60


def is_current(journal: Journal, last: Decision) -> bool:
    """Return whether a unit's last decision is still to be served."""
    closes_at = last.deadline or last.decided_at + REPEAT_SECONDS
    was_stopped, is_stopped = last.traffic == 0, journal.traffic == 0
    is_withdrawn = was_stopped != is_stopped or _is_withdrawn(journal, last)
    return journal.now < closes_at and not _is_final(last) and not is_withdrawn


def _is_final(decision: Decision) -> bool:
    """Return whether the whole reward has been reported. An event may be followed by others.

    If an order ended the decision, the arm with more orders would get more episodes for the same
    visits. Many small orders would then lose to a few large ones that add up to less.
    """
    if decision.learned_at is None or decision.event is None:
        return decision.learned_at is not None
    return None in standing(reports_of(decision), REWARD)


def repeat_for_unit(
    journal: Journal, context: DecisionContext, last: Decision
) -> DecisionResponse | None:
    """Answer a context that has no episode with its unit's last decision, if that is current."""
    has_same_actions = context.offered == journal.problem.offered(last.observation, None)
    if last.step == context.step and has_same_actions and is_current(journal, last):
        return _repeat(journal, context, last)
    return None


def repeat_for_episode(
    journal: Journal, context: DecisionContext, earlier: Decision
) -> DecisionResponse | None:
    """Answer a context with the decision of its step, unless it contradicts that decision."""
    if earlier.observation != context.observation or context.unit not in (None, earlier.unit):
        return None
    if _is_withdrawn(journal, earlier):
        # A step cannot be decided twice.
        return unrecorded_baseline(journal, context)
    return _repeat(journal, context, earlier)


def unrecorded_baseline(journal: Journal, context: DecisionContext) -> DecisionResponse:
    """Answer with the baseline, which is the same each time although nothing is stored."""
    action = journal.problem.actions[index := _baseline(journal, context)]
    observation = journal.problem.observations[context.observation]
    return DecisionResponse(*context.key, observation, action, index, True, "baseline", action, 1.0)


def _follows_baseline(decision: Decision) -> bool:
    return decision.arm == "baseline" or decision.source == "baseline"


def _is_withdrawn(journal: Journal, decision: Decision) -> bool:
    """Return whether the agent chose an action that it may no longer serve."""
    if _follows_baseline(decision):
        return False
    return not journal.traffic or decision.action not in _in_use(journal, decision.observation)


def _in_use(journal: Journal, observation: int) -> frozenset[int]:
    problem = journal.problem
    offered = problem.offered(observation, None) or frozenset(range(len(problem.actions)))
    return offered - journal.settings.retired_actions(problem)


def _repeat(journal: Journal, context: DecisionContext, decision: Decision) -> DecisionResponse:
    response = response_of(journal, decision, replayed=True)
    if not _follows_baseline(decision):
        return response
    # The baseline is what the application would do by itself, also when it changes its mind.
    index = _baseline(journal, context, decision)
    return replace(response, action=journal.problem.actions[index], action_index=index)


def _baseline(journal: Journal, context: DecisionContext, earlier: Decision | None = None) -> int:
    given = earlier.baseline if earlier and context.baseline is None else None
    if given is not None and given in (context.offered or (given,)):
        return given
    if (own := arms.baseline_of(journal.problem, journal.settings, context, False)) is not None:
        return own
    assert journal.logged_rows is not None
    offered = _in_use(journal, context.observation) or context.offered
    return arms.usual_action(journal.logged_rows(), context.observation, offered)
