"""Judge a policy that has just been learned."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ctpsrl.domain.action_limit import unreachable
from ctpsrl.domain.declaration import cost_labels
from ctpsrl.domain.policy_settings import PolicyIn
from ctpsrl.inference.comparison.policies import AS_LOGGED, CasePolicy, LoggedPolicy
from ctpsrl.inference.targeting.cases import Cases
from ctpsrl.inference.targeting.learning import Learned, Task, logged_amounts
from ctpsrl.inference.targeting.logged import action_indices
from ctpsrl.inference.targeting.policy import Rules, Targeting
from ctpsrl.reports.comparisons.data import ComparisonData
from ctpsrl.reports.comparisons.records import Assumption
from ctpsrl.reports.comparisons.requests import NamedPolicy
from ctpsrl.reports.targeting.curve import gain_curve
from ctpsrl.reports.targeting.held_out import HeldOut
from ctpsrl.reports.targeting.records import Gains, PolicyGain, PolicySummary, TargetingVerdict
from ctpsrl.reports.targeting.rules import describe_rules
from ctpsrl.reports.targeting.task import todays_dataset
from ctpsrl.reports.targeting.untargeted import Untargeted
from ctpsrl.reports.targeting.wording import Wording
from ctpsrl_client.display.naming import logged_policy
from ctpsrl_client.messages import Message, Option

_FACE_VALUE = Assumption(
    "learned_without_bias",
    "The policy was learned as if nothing unrecorded had affected the logged actions.",
)
_NO_CHANGE = Rules((), None)
NO_GAIN_WITHIN_LIMIT = "today's decisions exceed it, and too few changes gain at this gamma"


def summarise(
    data: ComparisonData, settings: PolicyIn, task: Task, learned: Learned
) -> tuple[Targeting, PolicySummary]:
    """Return the policy to store, with its description.

    With `gamma`, that is a policy that changes nothing, unless the held-out rows confirm a gain.
    """
    gamma = None if task.today is None else settings.gamma
    held_out, today = HeldOut(data, ~task.is_training, gamma), todays_dataset(data)
    problem, policy, dataset = data.problem, learned.policy, data.datasets[today].name
    cases = Cases.of_rows(problem, task.fit.sample.rows)
    actions = action_indices(problem, policy.choice.actions, policy.assign(cases).choices)
    own = NamedPolicy("", "the policy", CasePolicy(actions, today), "the policy")
    name = logged_policy(dataset)
    logged = NamedPolicy({"dataset": dataset}, name, LoggedPolicy(today), name)
    against_logs, compared = held_out.gain(own, logged)
    weights = task.fit.weights
    if gamma and against_logs.verdict != "better" and policy.choice != _NO_CHANGE:
        if task.budget and settings.limit:
            spent = np.average(logged_amounts(task, today, task.budget.usage), weights=weights)
            if spent > task.budget.most + 1e-12:
                raise unreachable(settings.limit, float(spent), NO_GAIN_WITHIN_LIMIT)
        unchanged = learned._replace(policy=replace(policy, choice=_NO_CHANGE))
        return summarise(data, settings, task, unchanged)

    gains, verdict = _against_untargeted(held_out, task, learned, own, logged, against_logs)
    best = gains.against_random or gains.against_best_action
    assumes_no_bias = task.gammas != data.gammas(None)
    wording, costs = Wording(data, gamma, assumes_no_bias), problem.shape.action_costs
    *amounts, left = (
        float(weights[actions == k].sum() / weights.sum()) for k in (*range(len(costs)), AS_LOGGED)
    )
    shares = dict(zip(problem.actions, amounts, strict=True))
    assumptions = [each for each in compared.assumptions if each.code != "one_look"]
    notes = [
        *compared.warnings,
        *(each.text for each in compared.causes),
        *_notes(settings, gamma, policy),
    ]
    spending = np.where(actions == AS_LOGGED, logged_amounts(task, today, costs), costs[actions])
    rules = []
    if isinstance(policy.choice, Rules):
        rules = [
            *describe_rules(policy.choice, cases, learned.gains, held_out, task.gammas, wording)
        ]
    return policy, PolicySummary(
        **settings.model_dump(),
        statement=wording.policy(shares, left, gains, verdict),
        targeting=verdict,
        recommended=best.against if best and gains.of_recommended else None,
        rules=rules,
        shares=shares,
        unchanged=left,
        mean_cost=float(np.average(spending, weights=weights)),
        gain=gains,
        curve=gain_curve(task, learned.gains, actions, held_out, wording),
        columns={name: policy.inputs[name].kind for name in policy.columns},
        costs=cost_labels(problem),
        goal=problem.goal,
        quantity=wording.quantity,
        training_rows=int(task.is_training.sum()),
        held_out_rows=int(held_out.unseen.sum()),
        assumptions=[_FACE_VALUE] * (assumes_no_bias and not gamma) + assumptions,
        warnings=list(dict.fromkeys(notes)),
    )


def _notes(settings: PolicyIn, gamma: float | None, policy: Targeting) -> Iterator[str]:
    if settings.gamma and not gamma:
        text = "{gamma} changes nothing here, because no dataset can have hidden bias."
        yield Message(text, gamma=Option("gamma"))
    if any(policy.inputs[name].is_id for name in policy.columns):
        yield (
            "More cases are alike than the limit allows, so they draw lots by the customer's id. "
            "To be assigned, cases need that column of the logs, or one called `unit`."
        )


def _against_untargeted(
    held_out: HeldOut,
    task: Task,
    learned: Learned,
    own: NamedPolicy,
    logged: NamedPolicy,
    against_logs: PolicyGain,
) -> tuple[Gains, TargetingVerdict]:
    """Compare with the untargeted policies that look best in all rows and in the held-out ones.

    If chance had made a worse one look best, a policy could beat it without targeting well.
    """
    rivals = Untargeted(held_out.data, learned.scores, task.budget)
    best, single = rivals.best(rivals.weights), rivals.best(rivals.weights, only_single=True)
    hardest = rivals.best(rivals.weights * held_out.unseen)
    found = {
        mix: held_out.gain(own, rivals.named(mix))[0] for mix in {best, single, hardest} if mix
    }
    gains = Gains(
        against_logs, single and found[single], found[best] if best and best != single else None
    )
    if found and all(each.verdict == "better" for each in found.values()):
        return gains, "helps"
    if found and all(map(_is_better_without_bias, found.values())):
        return gains, "helps_without_bias"
    # What the policy is shown to beat cannot be recommended in its place.
    if best and task.today is None and not _is_better_without_bias(found[best]):
        against, candidates = logged, len(rivals.mixes)
        if single and single != best:
            against, candidates = rivals.named(single), sum(not m.is_single for m in rivals.mixes)
            candidates *= len(rivals.mixes) - candidates
        gains = replace(
            gains, of_recommended=held_out.gain_on_all_rows(rivals.named(best), against, candidates)
        )
    return gains, "open"


def _is_better_without_bias(gain: PolicyGain) -> bool:
    return (gain.without_bias or gain).verdict == "better"
