"""An agent's model of its features, the sums of its outcomes, and the schedule for refitting.

Outcomes are numbered in the order in which they are learned. `learned`, `start` and the other
positions in this module are such numbers.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain
from typing import Literal, Protocol, Self

import orjson

from ctpsrl.agent.features import live_rows
from ctpsrl.agent.outcome_weights import OutcomeWeights, weight_at
from ctpsrl.agent.records import Decision
from ctpsrl.agent.segments import SafePolicy
from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.segments.partition import Partition
from ctpsrl.learners.linear.cases import Contexts, Log, TrainingRows
from ctpsrl.learners.linear.fit import fit_model
from ctpsrl.learners.linear.learner import LinearLearner
from ctpsrl.learners.linear.model import FeatureModel
from ctpsrl.learners.linear.sums import Sums
from ctpsrl.learners.linear.tuning import TUNING

PARTS = ("model", "sums", "safe")

_READ_AT_ONCE = 2_000

Work = Literal["fit", "tune", "rank"]
"""Fit a new model, tune the spreads of its prior, or only rank the safe actions again."""


class Outcomes(Protocol):
    """The learned decisions that retention has not removed."""

    def first(self) -> int | None:
        """Return the lowest number among them."""

    def among(self, numbers: range) -> Sequence[Decision]:
        """Return those with these numbers, in order."""


@dataclass(frozen=True)
class FitState:
    """What a model was fitted to. Field names are stored keys.

    - `version` rises whenever the model changes, and `logs` is the fingerprint of its logs.
    - The problem has had this many `observations`, `actions` and `features` `since` some outcome.
    - The sums hold the outcomes after `start` and up to `learned`, with `corrected` corrections.
      They are scaled to the reward range `ends`, and weighted as of the time `aged_at`.
    - `is_blank` means that no feature was usable. `confidence` is that of the safe policy.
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
    ends: Sequence[float] = ()
    aged_at: float = 0.0
    corrected: int = 0

    @property
    def labelled(self) -> bool:
        return self.observations > 1

    def is_for(self, problem: ProblemSpec) -> bool:
        sizes = len(problem.observations), len(problem.actions), len(problem.features)
        return (self.observations, self.actions, self.features) == sizes

    def due(
        self,
        problem: ProblemSpec,
        settings: AgentSettings,
        logs: str,
        learned: int,
        outcomes: Outcomes,
    ) -> Work | None:
        if self.logs != logs or not self.is_for(problem):
            return "fit"
        if self.next_fit is not None and learned >= self.next_fit:
            kept = learned + 1 - (outcomes.first() or learned + 1)
            # A refit loses the outcomes that retention removed, so it waits until most are kept.
            if kept >= (TUNING.first_fit if self.is_blank else (learned - self.start) / 2):
                return "fit"
        if learned >= self.next_tuning:
            return "tune"
        return None if self.confidence == settings.confidence else "rank"


class FittedModel:
    """A linear learner that includes the outcomes up to `learned`. It is not thread-safe."""

    def __init__(
        self, learner: LinearLearner, progress: FitState, safe: SafePolicy | None = None
    ) -> None:
        self.learner, self.learned, self.safe = learner, progress.learned, safe
        self.fitted_as = progress
        self.aged_at, self.corrected = progress.aged_at, progress.corrected

    @classmethod
    def starting(cls, problem: ProblemSpec) -> Self:
        """Return the model that serves until the first fit is done."""
        actions = len(problem.actions)
        return cls(LinearLearner(FeatureModel.starting(actions), actions), FitState())

    @classmethod
    def from_parts(
        cls, parts: Mapping[str, bytes], progress: FitState, problem: ProblemSpec
    ) -> Self:
        """Read the result of `parts`. Raise ValueError if it is damaged."""
        live = Sums.from_bytes(parts["sums"])
        learner = LinearLearner(FeatureModel.from_bytes(parts["model"]), len(live.products), live)
        return cls(learner, progress, SafePolicy.of_data(orjson.loads(parts["safe"]), problem))

    def parts(self, *, only_sums: bool = False) -> dict[str, bytes]:
        """Serialise the model, under the names in `PARTS`."""
        sums = {"sums": self.learner.sums.to_bytes()}
        if only_sums:
            return sums
        assert self.safe is not None
        return {
            "model": self.learner.model.to_bytes(),
            "safe": orjson.dumps(self.safe.as_data()),
            **sums,
        }

    def with_safe_policy(self, partition: Partition, confidence: float) -> "FittedModel":
        progress = replace(self.progress, version=self.fitted_as.version + 1, confidence=confidence)
        return FittedModel(self.learner, progress, SafePolicy.of(partition, confidence))

    @property
    def progress(self) -> FitState:
        return replace(
            self.fitted_as, learned=self.learned, aged_at=self.aged_at, corrected=self.corrected
        )

    def copy(self) -> "FittedModel":
        learner = LinearLearner(self.learner.model, self.learner.actions, self.learner.sums)
        return FittedModel(learner, self.progress, self.safe)

    def add(
        self, problem: ProblemSpec, learned: Sequence[Decision], up_to: int, memory: OutcomeWeights
    ) -> None:
        """Add the outcomes up to the number `up_to`, skipping those that are already included."""
        if self.learner.actions < (actions := len(problem.actions)):
            self.learner = LinearLearner(self.learner.model, actions, self.learner.sums)
        if memory.half_life or memory.forgotten or self.aged_at:
            self._forget(memory)
        if new := memory.kept(learned, self.learned):
            rows = self._rows(problem, new, self.corrected, memory)
            self.learner.add(rows.contexts, rows.actions, rows.rewards, rows.weights)
        self.learned = max(self.learned, up_to)

    def _rows(
        self,
        problem: ProblemSpec,
        learned: Sequence[Decision],
        corrected: int,
        memory: OutcomeWeights,
    ) -> TrainingRows:
        weights = memory.weights(learned, self.aged_at)
        return live_rows(problem, learned, self.fitted_as.labelled, corrected, weights)

    def _forget(self, memory: OutcomeWeights) -> None:
        """Age the sums, and drop the outcomes and randomised logs of actions that have changed."""
        model, ageing = self.learner.model, 1.0
        if memory.aged_at > self.aged_at > 0:
            ageing = weight_at(self.aged_at, memory.aged_at, memory.half_life)
        self.aged_at = memory.aged_at and max(memory.aged_at, self.aged_at)
        changed = [action for action, number in memory.forgotten.items() if number > self.learned]
        logged = model.logged.counts
        refuted = [action for action in memory.forgotten if action < len(logged) and logged[action]]
        if ageing < 1 or changed or refuted:
            model = replace(model, logged=model.logged.scaled(1, without=refuted))
            sums = self.learner.sums.scaled(ageing, without=changed)
            self.learner = LinearLearner(model, self.learner.actions, sums)

    def correct(
        self, problem: ProblemSpec, corrected: Sequence[Decision], memory: OutcomeWeights
    ) -> None:
        """Apply the corrections that were made since the last call. Call `add` first."""
        if memory.corrected <= self.corrected:
            return
        held = [
            d
            for d in memory.kept(corrected, self.fitted_as.start)
            if (d.learned_number or 0) <= self.learned
        ]
        if held:
            design = self.learner.model.design
            old, new = (Sums.zero(design, self.learner.actions) for _ in range(2))
            old.add_rows(design, self._rows(problem, held, self.corrected, memory))
            new.add_rows(design, self._rows(problem, held, memory.corrected, memory))
            self.learner.add_sums(new + old.scaled(-1))
        self.corrected = memory.corrected

    def tuned(self) -> "FittedModel":
        sums, progress = self.learner.sums, self.progress
        model = self.learner.model.tuned(sums, progress.learned - progress.start)
        next_tuning = progress.start + model.next_tuning
        progress = replace(progress, version=progress.version + 1, next_tuning=next_tuning)
        return FittedModel(LinearLearner(model, self.learner.actions, sums), progress, self.safe)


def _pages(after: int, up_to: int) -> list[range]:
    starts = range(after + 1, up_to + 1, _READ_AT_ONCE)
    return [range(start, min(start + _READ_AT_ONCE, up_to + 1)) for start in starts]


def fit(
    problem: ProblemSpec,
    logs: Sequence[Log],
    fingerprint: str,
    outcomes: Outcomes,
    learned: int,
    earlier: FitState,
    memory: OutcomeWeights,
) -> FittedModel:
    """Fit a model to the logs and the latest outcomes. It has no safe policy yet."""
    start = min((outcomes.first() or learned + 1) - 1, learned)
    actions, labelled = len(problem.actions), len(problem.observations) > 1
    pages = _pages(max(start, learned - TUNING.last_fit), learned)
    kept = chain([[]], (memory.kept(outcomes.among(page), start) for page in pages))
    latest = [live_rows(problem, each, labelled, memory.corrected) for each in kept]
    model = fit_model(actions, logs, TrainingRows.join(latest))
    # Outcomes from before a feature or a label was declared say nothing of it.
    since = earlier.since if earlier.is_for(problem) else learned if earlier.version else start
    wait = replace(model, live_lines=learned - since).next_fit
    progress = FitState(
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
        ends=(problem.reward.low, problem.reward.high),
        aged_at=memory.aged_at,
        corrected=memory.corrected,
    )
    fitted = FittedModel(LinearLearner(model, actions), progress)
    for numbers in _pages(start, learned):
        fitted.add(problem, outcomes.among(numbers), numbers[-1], memory)
    return fitted.tuned() if learned >= progress.next_tuning else fitted


@cache
def warm_up() -> None:
    """Compile the linear learner, or load it from the cache, so that no decision has to wait."""
    rows = TrainingRows.of(Contexts.of([[0.0], [1.0]]), [0, 1], [0, 1])
    learner = LinearLearner(fit_model(2, live=rows), 2)
    learner.add(rows.contexts, rows.actions, rows.rewards)
    learner.rank(rows.contexts, 0, 0)
