"""Weight past outcomes by their age, and choose those that the feature model trains on."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

from ctpsrl.agent.erasure import is_erased
from ctpsrl.agent.records import Counters, Decision
from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.learners.change_detection import Change

_MAX_HALVINGS = 100.0


def weight_at(moment: float, aged_at: float, half_life: float | None) -> float:
    """Return 2^((moment - aged_at) / half_life), or 1 if outcomes do not age."""
    if not (half_life and aged_at):
        return 1.0
    return float(2 ** min(max((moment - aged_at) / half_life, -_MAX_HALVINGS), 1.0))


@dataclass(frozen=True)
class OutcomeWeights:
    """All that determines the training weight and the reward of an agent's past outcomes.

    `corrected` is the number of reward corrections so far. `forgotten` maps an action to the number
    of outcomes learned when a change in its reward was last detected. That action's outcomes up to
    then are dropped.
    """

    half_life: float | None = None
    aged_at: float = 0.0
    corrected: int = 0
    forgotten: Mapping[int, int] = field(default_factory=dict)

    @classmethod
    def of(
        cls, settings: AgentSettings, counters: Counters, changes: Mapping[tuple[int, int], Change]
    ) -> Self:
        forgotten = {action: change.learned for (o, action), change in changes.items() if not o}
        return cls(settings.half_life, counters.aged_at, counters.corrected, forgotten)

    def kept(self, learned: Iterable[Decision], after: int) -> list[Decision]:
        return [
            each
            for each in learned
            if (each.learned_number or 0) > max(after, self.forgotten.get(each.action, 0))
            and not is_erased(each)
        ]

    def weights(self, learned: Iterable[Decision], aged_at: float) -> list[float] | None:
        if not self.half_life:
            return None
        return [weight_at(each.learned_at or 0, aged_at, self.half_life) for each in learned]
