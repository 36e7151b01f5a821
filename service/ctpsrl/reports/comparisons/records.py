"""The records of a comparison's response. Figures have the reward's own sign."""

from dataclasses import dataclass
from typing import Literal

from ctpsrl.domain.comparison_requests import AmongGiven, SideGiven
from ctpsrl.domain.problem import Goal

Verdict = Literal["better", "worse", "open"]


@dataclass(frozen=True)
class Assumption:
    """Something that a verdict depends on. `code` is stable, but `text` may be reworded."""

    code: str
    text: str


@dataclass(frozen=True)
class SideValue:
    """One policy's own mean. `side` is the policy as it was requested, and `name` is for people."""

    side: SideGiven
    name: str
    lower: float
    upper: float
    estimate: float | None


@dataclass(frozen=True)
class Difference:
    """The mean of `policy` minus that of `against`.

    `verdict` is about `policy`, given the problem's goal. `estimate` and `standard_error` are null
    unless the logs identify the difference.
    """

    lower: float
    upper: float
    verdict: Verdict
    estimate: float | None
    standard_error: float | None


@dataclass(frozen=True)
class ObservationDifference(Difference):
    """The difference at one observation, segment or group, which has `rows` logged rows."""

    observation: str
    rows: int


@dataclass(frozen=True)
class GammaInterval:
    """The interval for the difference, if every confounded dataset had this `gamma`."""

    gamma: float
    lower: float
    upper: float


@dataclass(frozen=True)
class RecordedGamma:
    """The gamma that a recorded `column` would amount to if it were hidden.

    `where` a rule holds, the odds of `action` in `dataset` differ from usual by a factor of
    `gamma`.
    """

    dataset: str
    column: str
    where: str
    action: str
    gamma: float


@dataclass(frozen=True)
class LeastGamma:
    """The smallest `gamma` at which the dataset agrees with the outcomes from `source`.

    It is 1 if they agree without any bias, and null if no bias explains the difference.
    """

    dataset: str
    source: Literal["randomised", "live"]
    gamma: float | None


@dataclass(frozen=True)
class Relative:
    """The difference in percent of the mean of `against`."""

    lower: float
    upper: float
    estimate: float | None


@dataclass(frozen=True)
class Gain(Difference):
    """A difference with its `relative` size, which is null unless `against` is clearly positive."""

    relative: Relative | None


@dataclass(frozen=True)
class PropensityBin:
    """The cases whose probability of an action lay between `low` and `high`.

    `taken` is the number of those rows that took the action, and `others` that took another.
    """

    low: float
    high: float
    taken: int
    others: int


@dataclass(frozen=True)
class Overlap:
    """The `share` of the cases in which both policies' actions were tried.

    If that is not all of them, `others` is a rule that describes the rest, or null if no simple
    rule does, and `lacking` lists the actions that had almost no chance there. `difference` is
    then the answer among the cases with overlap, and `without_bias` and `breakdown_gamma` are its
    sensitivity analysis. `histogram` shows the probability of `action` over the cases.
    """

    share: float
    others: str | None
    lacking: list[str]
    difference: Gain | None
    without_bias: Gain | None
    breakdown_gamma: float | None
    action: str | None
    histogram: list[PropensityBin]


@dataclass(frozen=True)
class Balance:
    """How far the two policies' rows differ in a `feature`, in standard deviations.

    `before` is for the rows as they were logged, and `after` for the weighted rows. For a category,
    `value` is the one that differed most.
    """

    feature: str
    value: str | None
    before: float
    after: float


@dataclass(frozen=True)
class Cause:
    """A flaw of the logs that changed the answer. `code` is stable, but `text` may be reworded."""

    code: str
    text: str


@dataclass(frozen=True)
class Comparison(Gain):
    """The result of comparing two policies.

    `without_bias` treats every confounded dataset as randomised, and is null if there is none.
    `breakdown_gamma` is the greatest gamma at which its verdict holds. That is null if the verdict
    is open, or if no bias overturns it. `adjusted_for` lists the columns that were held equal. The
    figures are of the reward net of `costs`, or else of the `metric`, whose `goal` then applies.
    The wording of `statement` and `warnings` may change.
    """

    statement: str
    policy: SideValue
    against: SideValue
    without_bias: Gain | None
    breakdown_gamma: float | None
    assumptions: list[Assumption]
    warnings: list[str]
    curve: list[GammaInterval]
    recorded_gammas: list[RecordedGamma]
    least_gammas: list[LeastGamma]
    items: list[ObservationDifference]
    among: AmongGiven
    overlap: Overlap | None
    balance: list[Balance]
    adjusted_for: list[str]
    causes: list[Cause]
    datasets: list[str]
    confidence: float
    gamma: float | None
    sequential: bool
    horizon: int
    goal: Goal
    costs: dict[str, float]
    columns: dict[str, str]
    short_names: dict[str, str]
    metric: str | None


@dataclass(frozen=True)
class Lead:
    """The answer and the comparisons that a report begins with."""

    answer: str
    comparisons: list[Comparison]
    assumptions: list[Assumption]
    warnings: list[str]


NO_LEAD = Lead("", [], [], [])
