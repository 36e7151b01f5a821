"""An agent's model of its features, the sums of its outcomes, and the schedule for refitting.

Outcomes are numbered in the order in which they are learned. `learned`, `start` and the other
positions in this module are such numbers.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal, NamedTuple, Protocol, Self

import numpy as np
import orjson

from ctpsrl.agent.features import live_rows
from ctpsrl.agent.outcome_weights import OutcomeWeights, weight_at
from ctpsrl.agent.records import Counters, Decision
from ctpsrl.agent.segments import SafePolicy
from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.domain.problem import ProblemSpec, Reward
from ctpsrl.learners.linear.basis import fit_state_basis
from ctpsrl.learners.linear.cases import Contexts, TrainingRows
from ctpsrl.learners.linear.fit import fit_model
from ctpsrl.learners.linear.forest import Forest, add_to_leaves
from ctpsrl.learners.linear.learner import LinearLearner
from ctpsrl.learners.linear.model import FeatureModel
from ctpsrl.learners.linear.signals import SIGNALS, LogModel
from ctpsrl.learners.linear.sums import Sums
from ctpsrl.learners.linear.tuning import EPISODES, TUNING

PARTS = ("model", "sums", "safe")

# Rows that are added to a dataset wait for the next fit until they exceed this share of it.
_SMALL_GROWTH = 0.05

Work = Literal["fit", "tune", "rank"]
"""Fit a new model, tune its spreads and any values, or only rank the safe actions again."""


def _ends(reward: Reward) -> tuple[float, float]:
    return reward.low, reward.high


class Outcomes(Protocol):
    """The learned decisions that retention has not removed."""

    def first(self) -> int | None:
        """Return the lowest number among them."""

    def among(self, numbers: range) -> Sequence[Decision]:
        """Return those with these numbers, in order."""


LogState = tuple[int, bool, int, int]
"""A dataset's id, whether it is confounded, its `rewritten_revision` and its number of rows."""


class Logs(NamedTuple):
    """An agent's datasets, with a `fingerprint` that changes whenever they or the costs do.

    With `may_lag`, a model need not include the rows of a small upload yet. `audited` changes with
    the features that are left out, and with the way that rows are reweighted.
    """

    fingerprint: str
    states: Sequence[LogState]
    may_lag: bool
    audited: str = ""


@dataclass(frozen=True)
class FitState:
    """What a model was fitted to. Field names are stored keys.

    - `version` rises whenever the model changes, and `datasets` has each `LogState` at the fit.
    - `logs` is the fingerprint of the logs and costs when the safe actions were last ranked.
    - The problem has had this many `observations`, `actions` and `features` `since` some outcome.
    - The sums hold the outcomes after `start` and up to `learned`, with `corrected` corrections.
      They are scaled to the reward range `ends`, and weighted as of the time `aged_at`.
    - `is_blank` means that no feature was usable. `confidence` is that of the safe policy.
    - The basis was fitted when there were `basis_rows` rows and outcomes. It is 0 for a basis that
      holds real contexts, which must not outlive their rows. `has_erased` records an erasure.
    - `declared_at` has the number of outcomes that came before each feature.
    - `audited` is that of the `Logs` at the fit.
    - Above horizon 1, `design` is the version that brought the present regressors, `removed` counts
      the outcomes that were no longer stored, and `next_tuning` counts corrections too. By then,
      this many `episodes` had begun. The values are net of these `costs` of later actions.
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
    datasets: Sequence[LogState] | None = None
    basis_rows: int = 0
    has_erased: bool = False
    declared_at: Sequence[int] = ()
    audited: str = ""
    design: int = 0
    removed: int = 0
    episodes: int = 0
    costs: Sequence[tuple[int, float]] = ()

    @property
    def labelled(self) -> bool:
        return self.observations > 1

    def is_for(self, problem: ProblemSpec) -> bool:
        sizes = len(problem.observations), len(problem.actions), len(problem.features)
        return (self.observations, self.actions, self.features) == sizes

    def is_on_scale(self, problem: ProblemSpec) -> bool:
        return tuple(self.ends) == _ends(problem.reward)

    def has_costs_of(self, problem: ProblemSpec) -> bool:
        """Return whether the model suits the problem's costs. At horizon 1, it suits any."""
        return problem.horizon == 1 or tuple(map(tuple, self.costs)) == problem.costs

    def lacks_rows(self, logs: Logs) -> bool:
        """Return whether the logs have changed, other than by the growth that may wait."""
        if self.datasets is None:
            return self.logs != logs.fingerprint
        share = _SMALL_GROWTH if logs.may_lag else 0
        return len(self.datasets) != len(logs.states) or any(
            tuple(old[:-1]) != new[:-1] or new[-1] > old[-1] * (1 + share)
            for old, new in zip(self.datasets, logs.states, strict=True)
        )

    def due(
        self,
        problem: ProblemSpec,
        settings: AgentSettings,
        logs: Logs,
        counters: Counters,
        outcomes: Outcomes,
    ) -> Work | None:
        learned = counters.learned
        is_current = (
            self.is_for(problem) and self.is_on_scale(problem) and self.has_costs_of(problem)
        )
        if not is_current or self.lacks_rows(logs) or self.audited != logs.audited:
            return "fit"
        if self.must_be_anonymous(settings) and not (self.basis_rows or self.is_blank):
            return "fit"
        # The first model has only the stored outcomes to tell it what contexts look like.
        least = TUNING.first_fit if problem.horizon == 1 else EPISODES.first_fit
        if self.is_outgrown(learned) and (
            not self.is_blank or learned + 1 - (outcomes.first() or learned + 1) >= least
        ):
            return "fit"
        if problem.horizon > 1:
            if self._needs_new_values(counters, logs.may_lag):
                return "tune"
        elif learned >= self.next_tuning:
            return "tune"
        return "rank" if self.needs_ranking(settings, logs) else None

    def _needs_new_values(self, counters: Counters, may_lag: bool) -> bool:
        """Return whether enough outcomes are waiting, above horizon 1.

        Episodes count too, since a policy that fails early gives few outcomes but much to learn.
        """
        clock = counters.learned + counters.corrected
        waiting = clock - self.learned - self.corrected
        has_grown = counters.episodes > (1 + EPISODES.growth) * self.episodes
        is_worthwhile = has_grown and waiting >= EPISODES.first_fit / 2
        return clock >= self.next_tuning or is_worthwhile or (waiting > 0 and not may_lag)

    def must_be_anonymous(self, settings: AgentSettings) -> bool:
        return self.has_erased or settings.retention is not None

    def is_outgrown(self, learned: int) -> bool:
        return self.next_fit is not None and learned >= self.next_fit

    def needs_ranking(self, settings: AgentSettings, logs: Logs) -> bool:
        is_behind = self.logs != logs.fingerprint and (settings.mode == "safe" or not logs.may_lag)
        return is_behind or self.confidence != settings.confidence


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
        progress = replace(progress, ends=progress.ends or _ends(problem.stored_reward))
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

    def with_safe_policy(self, safe: SafePolicy, confidence: float, logs: str) -> "FittedModel":
        version = self.fitted_as.version + 1
        progress = replace(self.progress, version=version, confidence=confidence, logs=logs)
        return FittedModel(self.learner, progress, safe)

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

    def aged(self, sums: Sums, memory: OutcomeWeights) -> Sums:
        """Bring sums from this model's time to the present, without actions that have changed."""
        ageing = 1.0
        if memory.aged_at > self.aged_at > 0:
            ageing = weight_at(self.aged_at, memory.aged_at, memory.half_life)
        changed = [action for action, number in memory.forgotten.items() if number > self.learned]
        return sums.scaled(ageing, [action for action in changed if action < len(sums.products)])

    def _forget(self, memory: OutcomeWeights) -> None:
        """Age the sums, and drop the outcomes and randomised logs of actions that have changed."""
        model, logged = self.learner.model, self.learner.model.logged.counts
        refuted = [action for action in memory.forgotten if action < len(logged) and logged[action]]
        has_aged = memory.half_life and memory.aged_at > self.aged_at > 0
        if has_aged or refuted or max(memory.forgotten.values(), default=0) > self.learned:
            model = replace(model, logged=model.logged.scaled(1, without=refuted))
            sums = self.aged(self.learner.sums, memory)
            self.learner = LinearLearner(model, self.learner.actions, sums)
        self.aged_at = memory.aged_at and max(memory.aged_at, self.aged_at)

    def correct(
        self, problem: ProblemSpec, corrected: Sequence[Decision], memory: OutcomeWeights
    ) -> None:
        """Apply the corrections that were made since the last call. Call `add` first."""
        if memory.corrected <= self.corrected:
            return
        old = self.sums_of(problem, corrected, memory)
        self.corrected = memory.corrected
        self.learner.add_sums(self.sums_of(problem, corrected, memory) + old.scaled(-1))

    def sums_of(
        self, problem: ProblemSpec, learned: Sequence[Decision], memory: OutcomeWeights
    ) -> Sums:
        """Return what these outcomes contribute to the sums."""
        held = [d for d in learned if (d.learned_number or 0) <= self.learned]
        design, kept = self.learner.model.design, memory.kept(held, self.fitted_as.start)
        sums = Sums.zero(design, self.learner.actions)
        sums.add_rows(design, self._rows(problem, kept, self.corrected, memory))
        return sums

    def tuned(self) -> "FittedModel":
        sums, progress = self.learner.sums, self.progress
        model = self.learner.model.tuned(sums, progress.learned - progress.start)
        next_tuning = progress.start + model.next_tuning
        progress = replace(progress, version=progress.version + 1, next_tuning=next_tuning)
        return FittedModel(LinearLearner(model, self.learner.actions, sums), progress, self.safe)


@cache
def warm_up() -> None:
    """Compile the linear learner, or load it from the cache, so that no decision has to wait."""
    rows = TrainingRows.of(Contexts.of([[0.0], [1.0]]), [0, 1], [0, 1])
    learner = LinearLearner(fit_model(2, live=rows), 2)
    learner.add(rows.contexts, rows.actions, rows.rewards)
    learner.rank(rows.contexts, 0, 0)
    learner.draw_weights(0, 0, 1)
    fit_state_basis(rows.contexts.numbers, np.ones(1), 2, np.random.default_rng(0))
    # Fitting to a log would import scikit-learn, which a process that only serves does not need.
    forest, one = Forest.single_leaf(1), np.ones((1, 1))
    leaf_values, coefficients = np.ones((1, 2), np.float32), np.ones((2, 1))
    LogModel((), forest, leaf_values, coefficients, np.ones(SIGNALS), 0.0, 0.0).signals(one, one)
    add_to_leaves(np.ones((1, 1, 1)), forest.find_leaves(one), np.zeros(1, np.int64), one)
