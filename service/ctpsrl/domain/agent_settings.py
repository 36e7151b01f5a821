"""An agent's settings, and the checks that involve the problem or several settings."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from ctpsrl.domain import limits
from ctpsrl.domain.action_limit import Budget, LimitIn, unreachable
from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.fields import (
    CENTURY_SECONDS,
    Confidence,
    Harm,
    Label,
    Name,
    RewardValue,
    Seconds,
    Share,
    Text,
)
from ctpsrl.domain.problem import ProblemSpec, canonical
from ctpsrl_client.messages import Message, give

# With `halt_on_harm`, the baseline keeps the rest of the traffic, so that harm can be measured.
MOST_TRAFFIC_WHILE_WATCHED = 0.95


def _setting(default: Any, description: str, **constraints: float) -> Any:
    """Declare a setting. Pydantic reads the metadata as the arguments of a `Field`."""
    metadata = {"description": description, **constraints}
    if isinstance(default, list | dict):
        return field(default_factory=default.copy, metadata=metadata)
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class AgentSettings:
    """The one declaration of an agent's settings.

    The request body, the agent's status and the client's types all follow from it. Constructing it
    validates nothing. It is stored as JSON, so a new field's default must keep the old behaviour.
    """

    datasets: list[Name] | None = _setting(
        None,
        "The datasets to learn from. Null means all, including later ones.",
        max_length=limits.DATASETS,
    )
    confidence: Confidence = _setting(0.95, "The confidence level of the bounds.")
    prior: Literal["adaptive", "uniform"] = _setting(
        "adaptive", "The prior. The paper's is `uniform`."
    )
    guard: bool = _setting(True, "Drop logs and past outcomes that new ones refute.")
    doubt: Share = _setting(
        0.02, "With `guard`, the share of episodes that may test an action that is not served."
    )
    seed: int | None = _setting(None, "Makes the actions repeatable.", ge=0, le=2**63 - 1)
    max_staleness: float = _setting(
        0, "Seconds for which episodes may share one draw of the model.", ge=0, le=CENTURY_SECONDS
    )
    reward_window: Seconds | None = _setting(
        None, "Seconds from a decision to its deadline. Needs `default_reward`."
    )
    default_reward: RewardValue | None = _setting(
        None, "The reward of a decision that has none by its deadline."
    )
    episode_timeout: Seconds = _setting(
        604_800, "Seconds for which an unfinished episode's policy is kept."
    )
    retention: Seconds | None = _setting(
        None, "Seconds for which decisions are kept. Null means for ever."
    )
    mode: Literal["learn", "safe"] = _setting(
        "learn", "`safe` serves the report's safe action and does not explore."
    )
    traffic: Share = _setting(1.0, "The share of episodes that the agent decides.")
    default_action: Label | None = _setting(
        None, "The baseline action of a request that gives none."
    )
    min_probability: Share = _setting(0.0, "The lowest probability of an allowed action.")
    halt_on_harm: bool = _setting(
        False,
        "Serve the baseline to everyone once the reward is worse, or a guardrail is exceeded.",
    )
    adaptive_doubt: bool = _setting(
        True, "Adapt the tests to the evidence. Setting `doubt` alone turns this off."
    )
    uses_baseline: bool = _setting(False, "Use each request's `baseline` as evidence.")
    baseline_dataset: Name | None = _setting(
        None, "The dataset logged by whoever chooses the baseline."
    )
    half_life: Seconds | None = _setting(None, "Seconds in which an outcome's weight halves.")
    retired: list[Label] = _setting(
        [], "Actions that the agent no longer serves.", max_length=limits.ACTIONS
    )
    unknown_observations: Literal["refuse", "add"] = _setting(
        "refuse", "Whether to refuse an undeclared observation or to add it to the problem."
    )
    clip_rewards: bool = _setting(
        False, "Learn a reward outside the range as the range's nearest end."
    )
    limit: LimitIn | None = _setting(
        None, "At horizon 1, the most that the agent may give some actions, or spend on a case."
    )
    guardrails: dict[Text, Harm] = _setting(
        {},
        "The harm that is tolerated in each of these metrics, in its own units per episode.",
        max_length=limits.METRICS,
    )

    def changed(self, changes: Mapping[str, Any]) -> "AgentSettings":
        """Return the settings with `changes` applied. Setting only `doubt` makes it fixed."""
        implied: dict[str, Any] = {"adaptive_doubt": False} if "doubt" in changes else {}
        return replace(self, **{**implied, **changes})

    def traffic_served(self, is_halted: bool) -> float:
        """Return the share of the episodes with a baseline that the agent decides."""
        if not self.halt_on_harm:
            return self.traffic
        return 0.0 if is_halted else min(self.traffic, MOST_TRAFFIC_WHILE_WATCHED)

    def idle_with_features(self, horizon: int) -> list[str]:
        """Return the names of the non-default settings that an agent with features ignores."""
        names = ["prior", "max_staleness", *["doubt"] * (horizon > 1 and self.doubt > 0)]
        return [name for name in names if getattr(self, name) != getattr(AgentSettings, name)]

    @property
    def named_datasets(self) -> list[str]:
        return [*(self.datasets or ()), *filter(None, [self.baseline_dataset])]

    def retired_actions(self, problem: ProblemSpec) -> frozenset[int]:
        return frozenset(problem.actions.require(label, "action") for label in self.retired)

    def tolerated_harms(self, problem: ProblemSpec) -> dict[int, float]:
        """Return the guardrails by the index of their metric.

        A replica may not yet have seen the declaration of a metric, which is then left out.
        """
        found = ((problem.metric_names.find(name), harm) for name, harm in self.guardrails.items())
        return {index: harm for index, harm in found if index is not None}

    def labels_to_add(self, problem: ProblemSpec, met: Iterable[str | None]) -> list[str]:
        """Return the undeclared observations among `met` that the agent should add."""
        if self.unknown_observations == "refuse":
            return []
        known = problem.observations
        return list({canonical(each): None for each in met if each and known.find(each) is None})

    def require_fit(self, problem: ProblemSpec) -> None:
        """Refuse settings that contradict each other or the problem."""
        self.require_suited(problem)
        if (self.reward_window is None) != (self.default_reward is None):
            raise _invalid("Set `reward_window` and `default_reward` together, or both to null.")
        if self.default_reward is not None and not problem.reward.admits(self.default_reward):
            detail = f"`default_reward` is {self.default_reward:g}; it must be {problem.reward}."
            raise Invalid("reward_out_of_range", detail)
        if self.retention is not None and self.retention < (self.reward_window or 0):
            raise _invalid(
                "`retention` must be at least `reward_window`, or rewards could be lost."
            )
        retired, actions = self.retired_actions(problem), problem.actions
        if len(retired) == len(actions):
            template = "At least one action must stay in use. To stop the agent, {stop}."
            raise _invalid(Message(template, stop=give("traffic", 0)))
        if self.default_action and actions.require(self.default_action, "action") in retired:
            raise _invalid("The default action cannot be retired. Choose another one first.")
        if self.baseline_dataset and not self.uses_baseline:
            raise _invalid("A `baseline_dataset` needs `uses_baseline`.")
        if self.datasets is not None and self.baseline_dataset not in (None, *self.datasets):
            raise _invalid("The `baseline_dataset` must be among the `datasets`.")
        if self.min_probability * len(actions) > 1 + 1e-9:
            count = len(actions)
            raise _invalid(f"With {count:,} actions, `min_probability` is at most 1/{count}.")
        self.require_limit_within_reach(problem)
        self._require_usable_guardrails(problem)

    def _require_usable_guardrails(self, problem: ProblemSpec) -> None:
        for name, harm in self.guardrails.items():
            least, most = problem.metrics[problem.metric_index(name)].sum_range(problem.horizon)
            if harm >= most - least:
                raise _invalid(
                    f"The guardrail on {name!r} could never be exceeded, because an episode's "
                    f"value is from {least:g} to {most:g}. Give the harm in the metric's own "
                    "units: for a rate, 0.002 is 0.2 percentage points."
                )
        if len(self.tolerated_harms(problem)) < len(self.guardrails):
            raise _invalid("Two of the `guardrails` name the same metric.")

    def require_limit_within_reach(self, problem: ProblemSpec) -> None:
        """Refuse a limit that the agent would exceed whichever observations it met."""
        if self.limit is None:
            return
        if problem.horizon > 1:
            raise Invalid(
                "needs_horizon_1",
                f"A limit is for horizon 1, and this problem's is {problem.horizon}. "
                + Message("To use an action less, {fix} for it.", fix=give("costs")),
            )
        budget, available = Budget.of(problem, self.limit), problem.shape.available
        in_use = available & ~np.isin(range(available.shape[1]), [*self.retired_actions(problem)])
        for offered, floor, reason in [
            (available, 0.0, "no observation has a cheaper action available"),
            (in_use, 0.0, "the cheaper actions are retired"),
            (in_use, self.min_probability, "every action has a minimum probability"),
        ]:
            offered = offered[offered.any(axis=1)]
            cheapest = np.where(offered, budget.usage, np.inf).min(axis=1)
            least = cheapest + floor * (offered * (budget.usage - cheapest[:, None])).sum(axis=1)
            if len(least) and least.min() > budget.most * (1 + 1e-9):
                raise unreachable(self.limit, float(least.min()), reason)

    def require_suited(self, problem: ProblemSpec) -> None:
        """Check the settings that can become invalid when the problem is extended."""
        shape = problem.shape
        if self.uses_baseline and (problem.features or shape.horizon > 1):
            raise _invalid(
                "`uses_baseline` is for horizon 1 without features. With features, declare the "
                "baseline action as a category among them, and send it with each request."
            )
        if self.uses_baseline:
            what = "With `uses_baseline`, observations x actions^2"
            cells = shape.pairs * shape.actions
            limits.require_within(what, cells, limits.PAIRS_AT_HORIZON_1, "Use fewer labels.")
        if self.prior == "uniform" and shape.horizon > 1:
            limits.require_within(
                "For an agent with the uniform prior, observations^2 x actions",
                shape.observations * shape.pairs,
                limits.UNIFORM_TRANSITION_CELLS,
                "Use the adaptive prior.",
            )


def _invalid(detail: str) -> Invalid:
    return Invalid("invalid_settings", detail)
