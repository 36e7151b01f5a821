"""Validate a request for a comparison, and convert its labels to indices."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from ctpsrl.domain.errors import Invalid, NotFound
from ctpsrl.domain.requests import AmongGiven, SideGiven
from ctpsrl.inference.comparison.policies import FixedPolicy, LoggedPolicy, Policy, Target
from ctpsrl.jit import Integers
from ctpsrl.reports.comparisons.data import ComparisonData, Strata
from ctpsrl.reports.comparisons.statements import MAX_LISTED, as_name, listed
from ctpsrl.reports.evaluation import policy_actions
from ctpsrl_client.display.naming import Naming, logged_policy
from ctpsrl_client.messages import Message, Option

_SUM_TOLERANCE = 1e-6


@dataclass(frozen=True)
class ComparisonOptions:
    """The options that apply to every interval of one response."""

    confidence: float = 0.95
    gamma: float | None = None
    sequential: bool = False


@dataclass(frozen=True)
class NamedPolicy:
    """A policy as it was `given`, with its `name` for tables and its `phrase` for sentences."""

    given: SideGiven
    name: str
    policy: Policy
    phrase: str


@dataclass(frozen=True)
class Question:
    """Two policies to compare at the observations `among` (all if None), which `where` names.

    `cases` narrows them further, as the request gave it.
    """

    strata: Strata
    policy: NamedPolicy
    against: NamedPolicy
    among: Integers | None = None
    where: str = ""
    cases: AmongGiven = "all"
    # The observations before they were narrowed to those with overlap.
    asked: Integers | None = None

    @property
    def policies(self) -> tuple[Policy, Policy]:
        return self.policy.policy, self.against.policy


def question_of(
    data: ComparisonData, policy: SideGiven, against: SideGiven, observations: Sequence[str] = ()
) -> Question:
    """Parse a question, on the strata that suit it."""
    keys = [key for given in (policy, against) for key in _part(given, "actions")]
    return question_on(data.strata_for([*observations, *keys]), policy, against, observations)


def question_on(
    strata: Strata, policy: SideGiven, against: SideGiven, observations: Sequence[str] = ()
) -> Question:
    among = strata.among(observations)
    needed = np.ones(len(strata.within), bool)
    if among is not None and strata.problem.horizon == 1:
        needed = np.isin(np.arange(len(needed)), among)
    indices = np.flatnonzero(needed)
    first, second = (_parse_policy(strata, given, indices) for given in (policy, against))
    if first.name == second.name and first.given != second.given:
        first = NamedPolicy(first.given, "the first policy", first.policy, "the first policy")
        second = NamedPolicy(second.given, "the second policy", second.policy, "the second policy")
    where = listed(list(dict.fromkeys(observations)), "or", strata.naming.observation)
    return Question(strata, first, second, among, where, asked=among)


def narrowed(question: Question, cases: AmongGiven) -> Question:
    """Ask the question only about the cases with overlap, or those that got one action."""
    strata, problem = question.strata, question.strata.problem
    if cases == "all":
        return question
    if problem.horizon > 1:
        detail = Message("{option} is only for problems with horizon 1.", option=Option("among"))
        raise Invalid("invalid_request", detail)
    question = replace(question, cases=cases)
    if isinstance(cases, str):
        if strata.logs.fits:
            return replace(question, strata=strata.with_target(Target(None, question.policies)))
        found = np.flatnonzero(strata.logs.has_tried(*question.policies))
        among = found if question.among is None else np.intersect1d(found, question.among)
        return replace(question, among=among)
    action = problem.actions.require(cases["action"], "action")
    rows = [each.rows(problem.shape)[:, action] for each in strata.logs.datasets]
    if not any(
        each[slice(None) if question.among is None else question.among].any() for each in rows
    ):
        detail_text = f"No logged row that was asked about took {problem.actions[action]!r}."
        raise Invalid("invalid_request", detail_text)
    if not strata.logs.fits:
        detail = Message(
            "{option} with an action needs the logs' rows. A saved agent has only their counts.",
            option=Option("among"),
        )
        raise Invalid("invalid_request", detail)
    cases = {"action": problem.actions[action]}
    return replace(question, strata=strata.with_target(Target(action)), cases=cases)


def _part(given: SideGiven, kind: str) -> Mapping[str, str]:
    return {} if isinstance(given, str) else cast(Mapping[str, str], given.get(kind, {}))


def _parse_policy(strata: Strata, given: SideGiven, needed: Integers) -> NamedPolicy:
    """Parse a policy, which must take an available action at each of the `needed` strata."""
    problem, naming = strata.problem, strata.naming
    if isinstance(given, str):
        action = problem.actions.require(given, "action")
        policy = FixedPolicy.of_actions(problem.shape, action)
        always, label = "always " * (problem.horizon > 1), problem.actions[action]
        name, phrase = (always + naming.action(label, quote) for quote in (repr, as_name))
    elif isinstance(dataset := given.get("dataset"), str):
        name = logged_policy(dataset)
        return NamedPolicy(given, name, _parse_dataset(strata, dataset), name)
    elif "shares" in given:
        policy, name = _parse_shares(strata, cast(Mapping[str, float], given["shares"]))
        phrase = name
    else:
        actions = _part(given, "actions")
        chosen = policy_actions(problem, actions, strata.named, needed, strata.noun)
        policy = FixedPolicy.of_actions(problem.shape, chosen)
        name = phrase = f"the policy by {strata.noun}"
        if len(actions) <= MAX_LISTED:
            name = phrase = _spell_out(actions, naming)
    observation, action_of = np.divmod(policy.pairs, len(problem.actions))
    lacking = ~problem.shape.available[observation, action_of] & np.isin(observation, needed)
    if lacking.any():
        at = int(lacking.argmax())
        detail = Message(
            "{action!r} is not available at {observation!r}. Compare a policy that has an action "
            "for each {noun}"
            + ", or use {option} to leave that one out" * (problem.horizon == 1)
            + ".",
            action=problem.actions[action_of[at]],
            observation=problem.observations[observation[at]],
            noun=strata.noun,
            option=Option("observation"),
        )
        raise Invalid("unavailable_action", detail)
    return NamedPolicy(given, name, policy, phrase)


def _spell_out(actions: Mapping[str, str], naming: Naming) -> str:
    each = (f"{naming.action(a)} at {naming.observation(o)}" for o, a in actions.items())
    return f"the policy ({', '.join(each)})"


def _parse_dataset(strata: Strata, dataset: str) -> LoggedPolicy:
    names = [each.name for each in strata.logs.datasets]
    if dataset not in names:
        used = f"which are {listed(names)}" if names else "of which there is none"
        raise NotFound("dataset_not_found", f"{dataset!r} is not among the datasets used, {used}.")
    return LoggedPolicy(names.index(dataset))


def _parse_shares(strata: Strata, given: Mapping[str, float]) -> tuple[FixedPolicy, str]:
    problem = strata.problem
    shares = np.zeros(len(problem.actions))
    for action, share in given.items():
        shares[problem.actions.require(action, "action")] += share
    if not math.isclose(shares.sum(), 1, abs_tol=_SUM_TOLERANCE):
        detail = f"The shares must add up to 1, and these add up to {shares.sum():.9g}."
        raise Invalid("invalid_request", detail)
    taken, observations = np.flatnonzero(shares), len(problem.observations)
    pairs = (np.arange(observations)[:, None] * len(shares) + taken).ravel()
    each = (f"{shares[a]:.0%} {strata.naming.action(problem.actions[a])}" for a in taken)
    name = "the mix of " + ", ".join(each)
    if len(taken) > MAX_LISTED:
        name = f"{'the even' if np.ptp(shares[taken]) < _SUM_TOLERANCE else 'the given'} mix of "
        name += f"{len(taken):,} actions"
    return FixedPolicy(pairs, np.tile(shares[taken] / shares.sum(), observations)), name
