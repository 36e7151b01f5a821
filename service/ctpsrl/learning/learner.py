"""One agent's posterior, and the policies drawn from it."""

import copy
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ctpsrl.causal.bounds import Evidence, weigh_evidence
from ctpsrl.causal.counts import Counts, Table, count_steps, tables_of
from ctpsrl.compiling import Array
from ctpsrl.learning import planning, updating
from ctpsrl.learning.founding import found_ledger
from ctpsrl.learning.method import Method
from ctpsrl.problem import Reward, Shape

# Rough costs, for the work budget.
_SECONDS_PER_CALL = 3e-5
_SECONDS_PER_ROW = 4e-7
_SECONDS_PER_OUTCOME_DRAWN = 4e-8
_SECONDS_PER_OUTCOME_PLANNED = 1.5e-9
_SECONDS_PER_COMPARISON = 1e-9
_STICKS = 10


class Release(NamedTuple):
    table: Table
    observation: int
    action: int


class Mask(NamedTuple):
    """A set of allowed actions (None for all), and how often it was `seen`."""

    allowed: tuple[int, ...] | None
    seen: float


class Draw(NamedTuple):
    """`ranking` is (horizon, observations, actions), best first."""

    ranking: NDArray[np.uint16]
    doubted: bool


class Learner:
    """Draws depend on the totals of the live counts and on the rows released, never on the order
    in which counts came. It is not for two threads at once."""

    def __init__(
        self, evidence: Evidence, method: Method, released: Iterable[Release] = ()
    ) -> None:
        self._shape = shape = evidence.shape
        self._method = method
        self._doubt = float(method.doubt) if method.guard else 0.0
        self._values = np.array(shape.reward.values, np.float64)
        self._ledgers = {table: found_ledger(evidence, table, method) for table in tables_of(shape)}
        self._masks: dict[int, tuple[Array, Array]] = {}
        self._joined_masks: planning.Masks | None = None
        self._changed: set[tuple[Table, int]] = set()
        self.released: frozenset[Release] = frozenset()
        self._release(frozenset(released))

    def set_live(self, counts: Counts) -> None:
        """Replaces the totals of these cells."""
        self._absorb(counts, adds=False)

    def add_live(self, counts: Counts) -> None:
        self._absorb(counts, adds=True)

    def _absorb(self, counts: Counts, adds: bool) -> None:
        for table, ledger in self._ledgers.items():
            entries, changed = updating.absorb(ledger, int(table), counts, adds)
            if entries is not ledger.entries:
                self._ledgers[table] = ledger._replace(entries=entries)
            self._changed.update((table, row) for row in changed.tolist())

    def add_steps(self, steps: Sequence[tuple[int, int, float, int]]) -> None:
        """Each is (observation, action, reward, following), as `step_cells` takes them."""
        if steps:
            o, a, reward, following = zip(*steps, strict=True)
            self.add_live(count_steps(self._shape.reward, o, a, reward, following=following))

    def refuted(self) -> frozenset[Release]:
        """The pairs that `apply_guard` would release now."""
        return frozenset(
            Release(table, *divmod(row, self._shape.actions))
            for table, row in self._changed
            if updating.is_refuted(self._ledgers[table], row)
        )

    def apply_guard(self) -> frozenset[Release]:
        """Releases the pairs whose live outcomes refute their bounds, and returns them."""
        refuted = self.refuted()
        self._changed.clear()
        self._release(refuted)
        return refuted

    def _release(self, releases: frozenset[Release]) -> None:
        self.released |= releases
        for table, observation, action in releases:
            rows = self._ledgers[table].rows
            rows["is_released"][observation * self._shape.actions + action] = True

    def set_masks(self, observation: int, masks: Sequence[Mask]) -> None:
        allowed = np.zeros((len(masks), self._shape.actions), bool)
        for flags, mask in zip(allowed, masks, strict=True):
            flags[slice(None) if mask.allowed is None else list(mask.allowed)] = True
        seen = np.array([mask.seen for mask in masks], np.float64)
        self._masks[observation] = seen / seen.sum(), allowed
        self._joined_masks = None

    def draw(self, generator: np.random.Generator) -> Draw:
        shape = self._shape
        if shape.horizon == 1:
            # One doubt for the whole policy, which episodes share.
            doubts, everywhere = generator.random() < self._doubt, np.arange(shape.observations)
            return Draw(self._single_steps(everywhere, float(doubts), generator)[0][None], doubts)
        doubted = self._draw_doubts(generator)
        return Draw(self._plan(doubted, shape.horizon, generator)[0], bool(doubted.any()))

    def rank(
        self, observations: Sequence[int], seed: int, first: int
    ) -> tuple[list[list[int]], list[bool]]:
        """At horizon 1: each observation's actions, best first, and whether its draw doubted.

        Item k has a random stream of its own, which depends only on (seed, first + k).
        """
        drawn = [
            self._single_steps(np.array([o]), self._doubt, np.random.default_rng([seed, n]))
            for n, o in enumerate(observations, first)
        ]
        return [each[0][0].tolist() for each in drawn], [bool(each[1][0]) for each in drawn]

    def draw_values(
        self, step: int, observations: NDArray[np.int64], generator: np.random.Generator
    ) -> NDArray[np.float64]:
        """(n, actions) drawn Q at `step`."""
        if self._shape.horizon == 1:
            return self._single_steps(observations, self._doubt, generator)[2]
        doubted = self._draw_doubts(generator)
        return self._plan(doubted, self._shape.horizon - step, generator)[1][observations]

    def draw_cost(self, observations: int) -> float:
        """Seconds for a draw that covers so many observations, reckoned from sizes."""
        shape = self._shape
        seconds = _SECONDS_PER_CALL + shape.pairs * shape.actions / 4 * _SECONDS_PER_COMPARISON
        for table, ledger in self._ledgers.items():
            head = ledger.head[0]
            outcomes = shape.pairs * head["outcomes"]
            if head["is_adaptive"]:
                outcomes = min(outcomes, head["used"] + shape.pairs * _STICKS)
            steps = shape.horizon if table == Table.TRANSITIONS else 1
            seconds += shape.pairs * _SECONDS_PER_ROW
            seconds += outcomes * (
                _SECONDS_PER_OUTCOME_DRAWN + steps * _SECONDS_PER_OUTCOME_PLANNED
            )
        # A plan needs every observation.
        return float(seconds) * (observations / shape.observations if shape.horizon == 1 else 1)

    def copy(self) -> Self:
        return copy.deepcopy(self)

    def posterior(self) -> Self:
        """A view of the same counts whose draws are never sharpened and never doubt."""
        plain = copy.copy(self)
        plain._ledgers, plain._doubt = {}, 0.0
        for table, ledger in self._ledgers.items():
            head = ledger.head.copy()
            head["sharpness"] = 1
            plain._ledgers[table] = ledger._replace(head=head)
        return plain

    def _draw_doubts(self, generator: np.random.Generator) -> NDArray[np.bool_]:
        """The observations at which this draw ignores the logs.

        One that live traffic visits, and a random share of the rest, usually small: the episode
        then tests the logs in one place and still profits from them everywhere else.
        """
        shape = self._shape
        if generator.random() >= self._doubt:
            return np.zeros(shape.observations, bool)
        if not self._method.recipe.doubts_locally:
            return np.ones(shape.observations, bool)
        doubted = generator.random(shape.observations) < generator.random() ** 8
        lines = self._ledgers[Table.REWARDS].rows["live"].reshape(-1, shape.actions)
        visits = lines.sum(axis=1).round() + 1 / shape.observations
        doubted[generator.choice(shape.observations, p=visits / visits.sum())] = True
        return doubted

    def _single_steps(
        self, observations: Array, doubt: float, generator: np.random.Generator
    ) -> tuple[Array, Array, Array]:
        rewards = self._ledgers[Table.REWARDS]
        return planning.draw_single_steps(generator, rewards, self._values, observations, doubt)

    def _plan(
        self, doubted: Array, steps: int, generator: np.random.Generator
    ) -> tuple[Array, Array]:
        if self._joined_masks is None:
            self._joined_masks = self._join_masks()
        rewards, moves = self._ledgers.values()
        return planning.draw_and_plan(
            generator, rewards, moves, self._values, self._joined_masks, doubted, steps
        )

    def _join_masks(self) -> planning.Masks:
        counts = np.zeros(self._shape.observations + 1, np.int64)
        shares, allowed = [np.empty(0)], [np.empty((0, self._shape.actions), bool)]
        for observation, (own_shares, own_allowed) in sorted(self._masks.items()):
            counts[observation + 1] = len(own_shares)
            shares.append(own_shares)
            allowed.append(own_allowed)
        return planning.Masks(counts.cumsum(), np.concatenate(shares), np.concatenate(allowed))


def warm_up() -> None:
    """Compiles everything, or loads it from the cache, so that no request waits for that."""
    generator, reward = np.random.default_rng(0), Reward((0.0, 1.0), is_range=True)
    for horizon in (1, 2):
        learner = Learner(weigh_evidence(Shape(1, 1, horizon, reward), (), 0), Method())
        learner.set_live(count_steps(reward, 0, 0, 1.0))
        learner.apply_guard()
        learner.draw(generator)
