"""The records of a comparison's response. Figures have the reward's own sign."""

from dataclasses import dataclass
from typing import Literal

from ctpsrl.domain.problem import Goal
from ctpsrl.domain.requests import SideGiven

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
class Comparison(Difference):
    """The result of comparing two policies.

    `without_bias` treats every confounded dataset as randomised, and is null if there is none.
    `breakdown_gamma` is the greatest gamma at which its verdict holds. That is null if the verdict
    is open, or if no bias overturns it. The wording of `statement` and `warnings` may change.
    """

    statement: str
    policy: SideValue
    against: SideValue
    without_bias: Difference | None
    breakdown_gamma: float | None
    assumptions: list[Assumption]
    warnings: list[str]
    curve: list[GammaInterval]
    recorded_gammas: list[RecordedGamma]
    least_gammas: list[LeastGamma]
    items: list[ObservationDifference]
    datasets: list[str]
    confidence: float
    gamma: float | None
    sequential: bool
    horizon: int
    goal: Goal


@dataclass(frozen=True)
class Lead:
    """The answer and the comparisons that a report begins with."""

    answer: str
    comparisons: list[Comparison]
    assumptions: list[Assumption]
    warnings: list[str]


NO_LEAD = Lead("", [], [], [])
