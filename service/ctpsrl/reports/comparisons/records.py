"""A comparison, as it is answered. Figures are in the reward's own sign."""

from dataclasses import dataclass
from typing import Literal

from ctpsrl.domain.problem import Goal
from ctpsrl.domain.requests import SideGiven

Verdict = Literal["better", "worse", "open"]


@dataclass(frozen=True)
class Assumption:
    """The `code` is for programs. The wording of `text` may change."""

    code: str
    text: str


@dataclass(frozen=True)
class SideValue:
    """One side's own mean. `side` is as a request gives it, and `name` is for people."""

    side: SideGiven
    name: str
    lower: float
    upper: float
    estimate: float | None


@dataclass(frozen=True)
class Difference:
    """The mean of `policy` less that of `against`. `verdict` is about `policy`, by the problem's
    goal. `estimate` and `standard_error` are null unless the logs identify the difference."""

    lower: float
    upper: float
    verdict: Verdict
    estimate: float | None
    standard_error: float | None


@dataclass(frozen=True)
class ObservationDifference(Difference):
    """For the cases at one observation, segment or group, which has so many `rows`."""

    observation: str
    rows: int


@dataclass(frozen=True)
class GammaInterval:
    """The difference, if this `gamma` held for every confounded dataset."""

    gamma: float
    lower: float
    upper: float


@dataclass(frozen=True)
class RecordedGamma:
    """What a recorded `column` would amount to if it were hidden: `where` a rule holds, the odds of
    `action` in `dataset` are `gamma` times the usual ones, or that many times less."""

    dataset: str
    column: str
    where: str
    action: str
    gamma: float


@dataclass(frozen=True)
class LeastGamma:
    """With less bias than `gamma`, the dataset contradicts the `source`. It is 1 where they agree,
    and null where no bias explains the difference."""

    dataset: str
    source: Literal["randomised", "live"]
    gamma: float | None


@dataclass(frozen=True)
class Comparison(Difference):
    """`without_bias` reads every confounded dataset as randomised, and is null if there is none.
    `breakdown_gamma` is the greatest gamma at which its verdict stands; null if it is open, or if
    no bias overturns it. `statement` and `warnings` are for people, and their wording may change.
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
    """What a report begins with."""

    answer: str
    comparisons: list[Comparison]
    assumptions: list[Assumption]
    warnings: list[str]


NO_LEAD = Lead("", [], [], [])
