"""The description of a stored policy. Figures are net of costs, and have the reward's own sign.

A `PolicySummary` is stored as JSON, so a field that is added needs a default.
"""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from ctpsrl.domain.action_limit import Limit
from ctpsrl.domain.comparison_requests import SideGiven
from ctpsrl.domain.policy_settings import Form
from ctpsrl.domain.problem import FeatureKind, Goal
from ctpsrl.reports.comparisons.records import Assumption, Gain, Verdict

TargetingVerdict = Literal["helps", "helps_without_bias", "open"]


@dataclass(frozen=True)
class PolicyGain(Gain):
    """The policy minus the one it is compared `against`, with the fields of a comparison."""

    against: SideGiven
    name: str
    without_bias: Gain | None
    breakdown_gamma: float | None
    statement: str


@dataclass(frozen=True)
class Gains:
    """The gains over what the logs' policy did, and over the best single action within the limit.

    `against_random` is the gain over using up the limit on cases that are picked at random. It is
    null unless that is better than any single action, and `against_best_action` is null if no
    single action meets the limit.

    If an untargeted policy is recommended instead, `of_recommended` is its own gain, over the best
    single action or else over the logs' policy. That is estimated on all the rows.
    """

    against_logs: PolicyGain
    against_best_action: PolicyGain | None
    against_random: PolicyGain | None
    of_recommended: PolicyGain | None = None


@dataclass(frozen=True)
class RuleValue:
    """An action's mean reward in a rule's cases. `verdict` is about the rule's own action."""

    action: str
    estimate: float | None
    lower: float
    upper: float
    verdict: Verdict | None


@dataclass(frozen=True)
class PolicyRule:
    """The `action` of the `share` of cases that meet `when` and no earlier rule.

    `when` is null if the rule has no condition. With a `lottery_share`, it applies only to that
    share of the cases that meet it. `values` are estimated on the held-out rows.
    """

    when: str | None
    action: str | None
    lottery_share: float | None
    share: float
    values: list[RuleValue]
    statement: str


@dataclass(frozen=True)
class CurvePoint:
    share: float
    estimate: float | None
    lower: float
    upper: float


@dataclass(frozen=True)
class GainCurve:
    """The gain from treating a `share` of the cases, in the model's order, over treating none.

    A case is treated if it gets one of the `treated` actions. With `gamma`, it is treated if
    today's decision is overruled. `share` is that of the policy itself.
    """

    treated: list[str]
    share: float
    points: list[CurvePoint]
    caption: str


@dataclass(frozen=True)
class PolicySummary:
    """A policy's settings, and what was found when it was fitted.

    `targeting` says whether it is shown to beat every policy that ignores the features. If not,
    `recommended` is the best of those, unless the policy beats that one. `shares` are those of the
    logged cases, and `unchanged` is the share that is left to today's decision. `columns` are
    those that `assign` needs.
    `quantity` names what the gains and the values measure, as in "the visit rate".
    """

    form: Form
    depth: int
    limit: Limit | None
    gamma: float | None
    datasets: list[str] | None
    statement: str
    targeting: TargetingVerdict
    recommended: SideGiven | None
    rules: list[PolicyRule]
    shares: dict[str, float]
    unchanged: float
    mean_cost: float
    gain: Gains
    curve: GainCurve | None
    columns: dict[str, FeatureKind]
    costs: dict[str, float]
    goal: Goal
    training_rows: int
    held_out_rows: int
    assumptions: list[Assumption]
    warnings: list[str]
    quantity: str = field(default="the mean reward", kw_only=True)


@dataclass(frozen=True)
class PolicyView(PolicySummary):
    """A stored policy. It is `out_of_date` once its logs or the problem have changed.

    `fitting` is true while this server fits it again. Until then, the stored policy is served.
    `observation_columns` are where `assign` and the SQL look for the observation, and
    `unit_columns` for the customer's id, if the policy draws lots by that.
    """

    name: str
    observation_columns: list[str]
    unit_columns: list[str]
    out_of_date: bool
    fitting: bool
    created_at: datetime
    fitted_at: datetime
