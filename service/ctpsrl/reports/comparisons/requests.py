"""A request for a comparison, checked and turned into indices."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from ctpsrl.domain.errors import Invalid, NotFound
from ctpsrl.domain.requests import SideGiven
from ctpsrl.inference.comparison.cells import Integers
from ctpsrl.inference.comparison.policies import Logged, Shares, Side
from ctpsrl.reports.comparisons.subject import ComparisonData, Strata

_SUM_TOLERANCE = 1e-6
_NAMED = 3


@dataclass(frozen=True)
class ComparisonOptions:
    """What holds for all the intervals of one answer."""

    confidence: float = 0.95
    gamma: float | None = None
    sequential: bool = False


@dataclass(frozen=True)
class Named:
    given: SideGiven
    name: str
    side: Side


@dataclass(frozen=True)
class Question:
    """It is about the cases at the observations `among`, as `where` says, or else all."""

    strata: Strata
    policy: Named
    against: Named
    among: Integers | None = None
    where: str = ""

    @property
    def sides(self) -> tuple[Side, Side]:
        return self.policy.side, self.against.side


def question_of(
    subject: ComparisonData, policy: SideGiven, against: SideGiven, observations: Sequence[str] = ()
) -> Question:
    keys = [key for side in (policy, against) for key in _part(side, "actions")]
    return question_on(subject.strata_for([*observations, *keys]), policy, against, observations)


def question_on(
    strata: Strata, policy: SideGiven, against: SideGiven, observations: Sequence[str] = ()
) -> Question:
    among = strata.among(observations)
    needed = np.ones(len(strata.within), bool)
    if among is not None and strata.problem.horizon == 1:
        needed = np.isin(np.arange(len(needed)), among)
    first, second = (_named(strata, given, np.flatnonzero(needed)) for given in (policy, against))
    if first.name == second.name and first.given != second.given:
        first = Named(first.given, "the first policy", first.side)
        second = Named(second.given, "the second policy", second.side)
    return Question(strata, first, second, among, listed(list(dict.fromkeys(observations)), "or"))


def listed(names: Sequence[str], joint: str = "and") -> str:
    shown = [repr(name) for name in names[:_NAMED]]
    if len(names) > _NAMED:
        shown.append(f"{len(names) - _NAMED:,} more")
    return f" {joint} ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def _part(given: SideGiven, kind: str) -> Mapping[str, str]:
    return {} if isinstance(given, str) else cast(Mapping[str, str], given.get(kind, {}))


def _named(strata: Strata, given: SideGiven, needed: Integers) -> Named:
    problem = strata.problem
    if isinstance(given, str):
        action = problem.actions.require(given, "action")
        side, name = Shares.of_actions(problem.shape, action), repr(problem.actions[action])
        name = name if problem.horizon == 1 else f"always {name}"
    elif isinstance(dataset := given.get("dataset"), str):
        return Named(given, f"what {dataset!r} did", _logged(strata, dataset))
    elif "shares" in given:
        side, name = _shares(strata, cast(Mapping[str, float], given["shares"]))
    else:
        side, name = _actions(strata, _part(given, "actions"), needed)
    observation, action_of = np.divmod(side.pairs, len(problem.actions))
    lacking = ~problem.shape.available[observation, action_of] & np.isin(observation, needed)
    if lacking.any():
        at = int(lacking.argmax())
        other_way = ", or leave that one out with `observation`" * (problem.horizon == 1)
        raise Invalid(
            "unavailable_action",
            f"{problem.actions[action_of[at]]!r} is not available at "
            f"{problem.observations[observation[at]]!r}. Give `actions`, with one for each "
            f"{strata.noun}{other_way}.",
        )
    return Named(given, name, side)


def _logged(strata: Strata, dataset: str) -> Logged:
    names = [each.name for each in strata.logs.datasets]
    if dataset not in names:
        used = f"which are {listed(names)}" if names else "of which there is none"
        raise NotFound("dataset_not_found", f"{dataset!r} is not among the datasets used, {used}.")
    return Logged(names.index(dataset))


def _shares(strata: Strata, given: Mapping[str, float]) -> tuple[Shares, str]:
    problem = strata.problem
    shares = np.zeros(len(problem.actions))
    for action, share in given.items():
        shares[problem.actions.require(action, "action")] += share
    if not math.isclose(shares.sum(), 1, abs_tol=_SUM_TOLERANCE):
        detail = f"The shares must add up to 1, and these add up to {shares.sum():.9g}."
        raise Invalid("invalid_request", detail)
    taken, observations = np.flatnonzero(shares), len(problem.observations)
    pairs = (np.arange(observations)[:, None] * len(shares) + taken).ravel()
    name = "the mix of " + ", ".join(f"{shares[a]:.0%} {problem.actions[a]!r}" for a in taken)
    if len(taken) > _NAMED:
        name = f"{'the even' if np.ptp(shares[taken]) < _SUM_TOLERANCE else 'the given'} mix of "
        name += f"{len(taken):,} actions"
    return Shares(pairs, np.tile(shares[taken] / shares.sum(), observations)), name


def _actions(strata: Strata, given: Mapping[str, str], needed: Integers) -> tuple[Shares, str]:
    problem = strata.problem
    actions = np.full(len(problem.observations), -1)
    for text, action in given.items():
        at, chosen = strata.named(text), problem.actions.require(action, "action")
        if (twice := at[(actions[at] >= 0) & (actions[at] != chosen)]).size:
            detail = f"The policy gives two actions for {problem.observations[twice[0]]!r}."
            raise Invalid("invalid_request", detail)
        actions[at] = chosen
    if (missing := needed[actions[needed] < 0]).size:
        raise Invalid(
            "incomplete_policy",
            f"The policy needs an action for every {strata.noun}. It lacks {len(missing):,}, "
            f"such as {problem.observations[missing[0]]!r}.",
        )
    name = f"the policy by {strata.noun}"
    if len(given) <= _NAMED:
        name = "the policy (" + ", ".join(f"{a!r} at {o!r}" for o, a in given.items()) + ")"
    return Shares.of_actions(problem.shape, np.maximum(actions, 0)), name
