"""Validate a request for a comparison, and convert its labels to indices."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from ctpsrl.domain.comparison_requests import AmongGiven, SideGiven
from ctpsrl.domain.errors import Invalid, NotFound
from ctpsrl.inference.comparison.policies import (
    AS_LOGGED,
    CasePolicy,
    FixedPolicy,
    LoggedPolicy,
    Policy,
    Target,
)
from ctpsrl.jit import Flags, Integers
from ctpsrl.reports.comparisons.data import ComparisonData, Strata
from ctpsrl.reports.comparisons.records import Assumption, Cause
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
    """A policy as it was `given`, with its `name` for tables and its `phrase` for sentences.

    If logged rows chose it, only the `unseen` rows of the sample may judge it. The `assumptions`
    and `causes` are added to those of any comparison that it is in.
    """

    given: SideGiven
    name: str
    policy: Policy
    phrase: str
    unseen: Flags | None = None
    assumptions: Sequence[Assumption] = ()
    causes: Sequence[Cause] = ()

    @property
    def request(self) -> "Asked":
        """What to parse to get this policy on other strata."""
        return self if isinstance(self.policy, CasePolicy) else self.given


Asked = SideGiven | NamedPolicy
"""A policy as it was given or, if it chooses case by case, as it was applied to the sample."""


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

    @property
    def unseen(self) -> Flags | None:
        """The sampled rows that chose neither policy, or None if no row chose either."""
        each = [side.unseen for side in (self.policy, self.against) if side.unseen is not None]
        return None if not each or np.all(each) else np.asarray(np.all(each, axis=0))


def question_of(
    data: ComparisonData, policy: Asked, against: Asked, observations: Sequence[str] = ()
) -> Question:
    """Parse a question, on the strata that suit it."""
    keys = [key for given in (policy, against) for key in _part(given, "actions")]
    return question_on(data.strata_for([*observations, *keys]), policy, against, observations)


def question_on(
    strata: Strata, policy: Asked, against: Asked, observations: Sequence[str] = ()
) -> Question:
    among = strata.among(observations)
    needed = np.ones(len(strata.within), bool)
    if among is not None and strata.problem.horizon == 1:
        needed = np.isin(np.arange(len(needed)), among)
    indices = np.flatnonzero(needed)
    first, second = (_parse_policy(strata, given, indices) for given in (policy, against))
    if first.name == second.name and (
        first.given != second.given or _part(first.given, "function")
    ):
        first = replace(first, name="the first policy", phrase="the first policy")
        second = replace(second, name="the second policy", phrase="the second policy")
    where = listed(list(dict.fromkeys(observations)), "or", strata.naming.observation)
    question = Question(strata, first, second, among, where, asked=among)
    if (unseen := question.unseen) is None:
        return question
    if not unseen.any():
        detail = Message(
            "Every row of these datasets has helped to choose one of the policies, and would "
            "flatter it. Use {option} to name other datasets. An agent's own decisions are judged "
            "by its lift.",
            option=Option("dataset"),
        )
        raise Invalid("no_held_out_rows", detail)
    return replace(question, strata=strata.only(unseen))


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


def _part(given: Asked, kind: str) -> Mapping[str, str]:
    return cast(Mapping[str, str], given.get(kind, {})) if isinstance(given, dict) else {}


def _parse_policy(strata: Strata, given: Asked, needed: Integers) -> NamedPolicy:
    """Parse a policy, which must take an available action at each of the `needed` strata."""
    problem, naming = strata.problem, strata.naming
    if isinstance(given, NamedPolicy):
        assert isinstance(given.policy, CasePolicy)
        actions, at = given.policy.actions, strata.logs.fits[0].strata
        pairs = (at * len(problem.actions) + actions)[actions != AS_LOGGED]
        remedy = f"Make {given.phrase} take another action there"
        _require_available(strata, np.unique(pairs), needed, remedy)
        return given
    if isinstance(given, str):
        action = problem.actions.require(given, "action")
        policy = FixedPolicy.of_actions(problem.shape, action)
        always, label = "always " * (problem.horizon > 1), problem.actions[action]
        name, phrase = (always + naming.action(label, quote) for quote in (repr, as_name))
    elif isinstance(dataset := given.get("dataset"), str):
        name = logged_policy(dataset)
        return NamedPolicy(given, name, parse_dataset(strata, dataset), name)
    elif "shares" in given:
        policy, name = _parse_shares(strata, cast(Mapping[str, float], given["shares"]))
        phrase = name
    else:
        by_place = _part(given, "actions")
        chosen = policy_actions(problem, by_place, strata.named, needed, strata.noun)
        policy = FixedPolicy.of_actions(problem.shape, chosen)
        name = phrase = f"the policy by {strata.noun}"
        if len(by_place) <= MAX_LISTED:
            name = phrase = _spell_out(by_place, naming)
    remedy = f"Compare a policy that has an action for each {strata.noun}"
    _require_available(strata, policy.pairs, needed, remedy)
    return NamedPolicy(given, name, policy, phrase)


def _require_available(strata: Strata, pairs: Integers, needed: Integers, remedy: str) -> None:
    problem = strata.problem
    observation, action_of = np.divmod(pairs, len(problem.actions))
    lacking = ~problem.shape.available[observation, action_of] & np.isin(observation, needed)
    if lacking.any():
        at = int(lacking.argmax())
        detail = Message(
            "{action!r} is not available at {observation!r}. {remedy}"
            + ", or use {option} to leave that one out" * (problem.horizon == 1)
            + ".",
            action=problem.actions[action_of[at]],
            observation=problem.observations[observation[at]],
            remedy=remedy,
            option=Option("observation"),
        )
        raise Invalid("unavailable_action", detail)


def _spell_out(actions: Mapping[str, str], naming: Naming) -> str:
    each = (f"{naming.action(a)} at {naming.observation(o)}" for o, a in actions.items())
    return f"the policy ({', '.join(each)})"


def parse_dataset(strata: Strata, dataset: str) -> LoggedPolicy:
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
