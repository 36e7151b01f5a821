"""What a forecast starts from: the agent, its launch so far, its traffic and its baseline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ctpsrl.agent.decision_maker import DecisionMaker
from ctpsrl.agent.launch.totals import Totals
from ctpsrl.agent.logged_steps import Uploaded
from ctpsrl.agent.records import Decision
from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.arrays import ratio
from ctpsrl.inference.bounds import Dataset
from ctpsrl.inference.counts import Counts
from ctpsrl.jit import Floats, Integers
from ctpsrl_client.messages import Message, give


@dataclass(frozen=True, eq=False)
class Baseline:
    """The policy that the agent is measured against.

    `shares` is (observations, actions + 1). A baseline whose action follows from the observation
    has a 1 in that action's column. Any other may act on what was not recorded, so its mean reward
    is no mixture of the actions' means. It has a 1 in the last column, which stands for the policy
    itself and is estimated from its own outcomes: those of the baseline arm if it `is_served`, and
    those of its `dataset`. `costs` has what it spends at each observation.
    """

    description: str
    shares: Floats
    costs: Floats
    is_served: bool
    dataset: str | None = None

    @classmethod
    def of_choices(
        cls,
        problem: ProblemSpec,
        description: str,
        choices: Floats,
        is_served: bool,
        dataset: str | None = None,
    ) -> "Baseline":
        """Describe the policy that made these `choices`, counted by observation and action."""
        choices = np.where(choices.any(axis=1, keepdims=True), choices, choices.sum(axis=0))
        mix = ratio(choices, choices.sum(axis=1, keepdims=True))
        is_rule = dataset is None and (np.count_nonzero(mix, axis=1) == 1).all()
        shares = np.column_stack([mix * is_rule, np.full(len(mix), float(not is_rule))])
        return cls(description, shares, mix @ problem.shape.action_costs, is_served, dataset)

    @cached_property
    def columns(self) -> Integers:
        """For each observation, the column that the baseline's outcomes are evidence for."""
        return np.asarray(self.shares.argmax(axis=1))


@dataclass(frozen=True, eq=False)
class Situation:
    """Everything that a forecast reads. `agent` is a copy, and `recent` has the latest decisions.

    Without features, `live` has the outcomes that the agent has learned. With features, `rows` has
    each dataset's stored rows.
    """

    problem: ProblemSpec
    agent: DecisionMaker
    totals: Totals
    recent: Sequence[Decision]
    live: Counts
    rows: Mapping[str, Uploaded]
    baseline: Baseline
    traffic: float
    per_day: float
    is_halted: bool

    @cached_property
    def datasets(self) -> list[Dataset]:
        return [each for each in self.agent.evidence.as_plain().datasets if each.size]

    @cached_property
    def lacks_outcomes(self) -> bool:
        """Whether a fifth of the older half of the recent decisions wait with no deadline."""
        older = self.recent[len(self.recent) // 2 :]
        return 5 * sum(d.learned_at is None and d.deadline is None for d in older) > len(older)

    @cached_property
    def baseline_outcomes(self) -> list[Decision]:
        """The recent outcomes of the baseline. If many are missing, the rest may not be typical."""
        if not self.baseline.is_served or self.lacks_outcomes:
            return []
        return [d for d in self.recent if d.arm == "baseline" and d.learned_reward is not None]


def choose_baseline(
    problem: ProblemSpec,
    agent: DecisionMaker,
    recent: Sequence[Decision],
    action: str | None,
    dataset: Dataset | None,
) -> Baseline:
    """Return the baseline that the user names, or else the one that a launch would have today."""
    shape, default = problem.shape, agent.settings.default_action
    fallback = None if default is None else problem.actions.find(default)
    served = np.zeros((shape.observations, shape.actions))
    for each in recent:
        if (own := fallback if each.baseline is None else each.baseline) is not None:
            served[each.observation, own] += 1
    if fallback is not None and not served.any():
        served[:, fallback] = 1
    used = np.flatnonzero(served.any(axis=0)).tolist()
    if action is None and dataset is None:
        logs = [each for each in agent.evidence.datasets if each.size]
        if len(used) > 1:
            return Baseline.of_choices(problem, "the baselines of recent requests", served, True)
        if used:
            action = problem.actions[used[0]]
        elif len(logs) == 1 and logs[0].confounded:
            # Nobody goes on running an experiment, so a randomised log is no baseline by default.
            dataset = logs[0]
    if dataset is not None:
        description = f"the policy that logged {dataset.name!r}"
        return Baseline.of_choices(problem, description, dataset.rows(shape), False, dataset.name)
    if action is None:
        raise Invalid(
            "baseline_required",
            Message(
                "A forecast needs to know what you would do without the agent. If that is always "
                "one action, {action}. If it is the policy that wrote a log, {dataset}.",
                action=give("baseline", ...),
                dataset=give("baseline_dataset", ...),
            ),
        )
    index, always = problem.actions.require(action, "action"), np.zeros_like(served)
    always[:, index] = 1
    return Baseline.of_choices(problem, repr(problem.actions[index]), always, used == [index])
