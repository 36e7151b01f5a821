"""An agent's model of its features, with the sums of its outcomes, and when each is made anew.

Outcomes are numbered as they are learned. Every count here is such a number.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal, Protocol, Self

import orjson

from ctpsrl.agent.features import live_cases, live_lines
from ctpsrl.agent.records import Decision
from ctpsrl.agent.segments import SafePolicy
from ctpsrl.agent.settings import AgentSettings
from ctpsrl.causal.segments.dividing import Division
from ctpsrl.learning.features.cases import Cases, Lines, Log
from ctpsrl.learning.features.fitting import fit_model
from ctpsrl.learning.features.learner import FeatureLearner
from ctpsrl.learning.features.model import FIRST_FIT, LAST_FIT, FeatureModel
from ctpsrl.learning.features.sums import Sums
from ctpsrl.problem import Definition

PARTS = ("model", "sums", "safe")

_READ_AT_ONCE = 2_000

Work = Literal["fit", "tune", "rank"]
"""A new model, new spreads for it, or only a new ranking of the safe actions."""


class Outcomes(Protocol):
    """The learned decisions that are still kept."""

    def first(self) -> int | None:
        """The lowest number among them."""

    def among(self, numbers: range) -> Sequence[Decision]:
        """In the order in which they were learned."""


@dataclass(frozen=True)
class Progress:
    """How a model came about. `version` rises whenever it changes.

    It was fitted to the `logs` of that fingerprint, when the problem had so many `observations`,
    `actions` and `features`, as it has had `since` an outcome. Its sums hold those after `start`,
    up to `learned`. A model that `is_blank` found no feature to go by. The safe policy is for
    `confidence`.
    """

    version: int = 0
    logs: str | None = None
    observations: int = 1
    actions: int = 0
    features: int = 0
    since: int = 0
    start: int = 0
    learned: int = 0
    next_fit: int | None = None
    next_tuning: int = 0
    is_blank: bool = True
    confidence: float | None = None

    @property
    def labelled(self) -> bool:
        return self.observations > 1

    def is_for(self, problem: Definition) -> bool:
        sizes = len(problem.observations), len(problem.actions), len(problem.features)
        return (self.observations, self.actions, self.features) == sizes

    def due(
        self,
        problem: Definition,
        settings: AgentSettings,
        logs: str,
        learned: int,
        outcomes: Outcomes,
    ) -> Work | None:
        if self.logs != logs or not self.is_for(problem):
            return "fit"
        if self.next_fit is not None and learned >= self.next_fit:
            kept = learned + 1 - (outcomes.first() or learned + 1)
            # A fit forgets the outcomes that are no longer kept, which must not cost most of them.
            if kept >= (FIRST_FIT if self.is_blank else (learned - self.start) / 2):
                return "fit"
        if learned >= self.next_tuning:
            return "tune"
        return None if self.confidence == settings.confidence else "rank"


class Fitted:
    """A learner that has had the outcomes up to `learned`. It is not for two threads at once."""

    def __init__(
        self, learner: FeatureLearner, progress: Progress, safe: SafePolicy | None = None
    ) -> None:
        self.learner, self.learned, self.safe = learner, progress.learned, safe
        self.fitted_as = progress

    @classmethod
    def starting(cls, problem: Definition) -> Self:
        """Serves until the first fit is done."""
        actions = len(problem.actions)
        return cls(FeatureLearner(FeatureModel.starting(actions), actions), Progress())

    @classmethod
    def from_parts(
        cls, parts: Mapping[str, bytes], progress: Progress, problem: Definition
    ) -> Self:
        """Raises ValueError if they are damaged."""
        live = Sums.from_bytes(parts["sums"])
        learner = FeatureLearner(FeatureModel.from_bytes(parts["model"]), len(live.products), live)
        return cls(learner, progress, SafePolicy.of_data(orjson.loads(parts["safe"]), problem))

    def parts(self, *, only_sums: bool = False) -> dict[str, bytes]:
        """By the names in `PARTS`, as data."""
        sums = {"sums": self.learner.sums.to_bytes()}
        if only_sums:
            return sums
        assert self.safe is not None
        return {
            "model": self.learner.model.to_bytes(),
            "safe": orjson.dumps(self.safe.as_data()),
            **sums,
        }

    def with_safe_policy(self, division: Division, confidence: float) -> "Fitted":
        progress = replace(self.progress, version=self.fitted_as.version + 1, confidence=confidence)
        return Fitted(self.learner, progress, SafePolicy.of(division, confidence))

    @property
    def progress(self) -> Progress:
        return replace(self.fitted_as, learned=self.learned)

    def copy(self) -> "Fitted":
        learner = FeatureLearner(self.learner.model, self.learner.actions, self.learner.sums)
        return Fitted(learner, self.progress, self.safe)

    def widen(self, problem: Definition) -> None:
        """Makes room for actions that were declared since."""
        if self.learner.actions < len(problem.actions):
            model, sums = self.learner.model, self.learner.sums
            self.learner = FeatureLearner(model, len(problem.actions), sums)

    def add(self, problem: Definition, learned: Sequence[Decision], up_to: int) -> None:
        """`learned` has every outcome after this one's, `up_to` that number. Those that it has had
        already are passed over, so each counts once."""
        self.widen(problem)
        if new := [each for each in learned if (each.learned_number or 0) > self.learned]:
            lines = live_lines(problem, new, self.fitted_as.labelled)
            self.learner.add(lines.cases, lines.actions, lines.rewards)
        self.learned = max(self.learned, up_to)

    def catch_up(self, problem: Definition, outcomes: Outcomes, up_to: int) -> None:
        for numbers in _pages(self.learned, up_to):
            self.add(problem, outcomes.among(numbers), numbers[-1])

    def cases(
        self, problem: Definition, observations: Sequence[int], features: Sequence[str | None]
    ) -> Cases:
        return live_cases(problem, observations, features, self.fitted_as.labelled)

    def tuned(self) -> "Fitted":
        sums, progress = self.learner.sums, self.progress
        model = self.learner.model.tuned(sums, progress.learned - progress.start)
        next_tuning = progress.start + model.next_tuning
        progress = replace(progress, version=progress.version + 1, next_tuning=next_tuning)
        return Fitted(FeatureLearner(model, self.learner.actions, sums), progress, self.safe)


def _pages(after: int, up_to: int) -> list[range]:
    starts = range(after + 1, up_to + 1, _READ_AT_ONCE)
    return [range(start, min(start + _READ_AT_ONCE, up_to + 1)) for start in starts]


def fit(
    problem: Definition,
    logs: Sequence[Log],
    fingerprint: str,
    outcomes: Outcomes,
    learned: int,
    earlier: Progress,
) -> Fitted:
    """The latest outcomes shape the model, and then all that are kept are counted in. The
    caller adds the safe policy."""
    start = min((outcomes.first() or learned + 1) - 1, learned)
    actions, labelled = len(problem.actions), len(problem.observations) > 1
    pages = _pages(max(start, learned - LAST_FIT), learned)
    latest = (live_lines(problem, outcomes.among(page), labelled) for page in pages)
    model = fit_model(actions, logs, Lines.join([live_lines(problem, [], labelled), *latest]))
    # Outcomes from before a feature or a label was declared say nothing of it.
    since = earlier.since if earlier.is_for(problem) else learned if earlier.version else start
    wait = replace(model, live_lines=learned - since).next_fit
    progress = Progress(
        version=earlier.version + 1,
        logs=fingerprint,
        observations=len(problem.observations),
        actions=actions,
        features=len(problem.features),
        since=since,
        start=start,
        learned=start,
        next_fit=None if wait is None else since + wait,
        next_tuning=start + model.next_tuning,
        is_blank=model.design.encoder.width == 0,
    )
    fitted = Fitted(FeatureLearner(model, actions), progress)
    fitted.catch_up(problem, outcomes, learned)
    return fitted.tuned() if learned >= progress.next_tuning else fitted


@cache
def warm_up() -> None:
    """Compiles what a decision needs, or loads it from the cache, so that none waits for that."""
    lines = Lines.of(Cases.of([[0.0], [1.0]]), [0, 1], [0, 1])
    learner = FeatureLearner(fit_model(2, live=lines), 2)
    learner.add(lines.cases, lines.actions, lines.rewards)
    learner.rank(lines.cases, 0, 0)
