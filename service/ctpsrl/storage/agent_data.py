"""The repositories of agents and everything that they record. Writers hold the agent's lock."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from pydantic import TypeAdapter

from ctpsrl.agent.count_updates import CountDelta
from ctpsrl.agent.decision_requests import DecisionContext
from ctpsrl.agent.feature_model import FitState
from ctpsrl.agent.journal import Journal, JournalChanges
from ctpsrl.agent.launch.totals import Point, Totals, TrafficEvent
from ctpsrl.agent.limit.pacing import Spending
from ctpsrl.agent.masks import MaskCount
from ctpsrl.agent.outcomes import Transition
from ctpsrl.agent.records import Arm, Decision, OpenEpisode
from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.domain.errors import NotFound
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.counts import Counts
from ctpsrl.inference.lift import UnitTotals
from ctpsrl.learners.base import Release
from ctpsrl.learners.change_detection import Change, ChangeDetectors
from ctpsrl.storage.records import AgentRow, Experience, ReturnTotals
from ctpsrl_client.messages import Message, Operation

T = TypeVar("T")


def agent_not_found(problem: str, agent: str) -> NotFound:
    template = "Problem {problem!r} has no agent {agent!r}. Create it {how}."
    how = Operation("create_agent", problem=problem, agent=agent)
    return NotFound("agent_not_found", Message(template, problem=problem, agent=agent, how=how))


class Agents(Protocol):
    """Agents' settings and counters."""

    def find(self, problem: str, agent: str, *, lock: bool = False) -> AgentRow | None:
        """Return the agent with this name. A `lock` lasts until the transaction ends."""

    def require(self, problem: str, agent: str, *, lock: bool = False) -> AgentRow:
        """Return the agent, or raise `NotFound` for it or for its problem."""

    def lock(self, agent: AgentRow) -> AgentRow:
        """Lock an agent that was read earlier and return its present state, or raise `NotFound`."""

    def of_problem(
        self, problem_id: int, after: int = 0, limit: int | None = None
    ) -> list[AgentRow]:
        """Return a problem's agents with an id above `after`, in order."""

    def create(self, problem_id: int, name: str, settings: AgentSettings, salt: str) -> None:
        """Create an agent with no experience."""

    def update(self, agent_id: int, **fields: Any) -> None:
        """Set some fields of `AgentRow`."""

    def save_counters(self, locked: AgentRow) -> None:
        """Store the counters and the revision of a row that was changed in place."""

    def delete(self, agent: AgentRow) -> None:
        """Delete the agent with everything that it recorded. Lock its problem first."""

    def count_deleted(self, problem_id: int, name: str) -> int:
        """Return how many of the problem's agents with this name have been deleted."""


class Decisions(Protocol):
    """Decisions and open episodes.

    The rules in `ctpsrl.agent` work on a `Journal`. The `load_` methods make sure that it holds
    whatever a batch needs, so a storage need not keep an agent's whole history in memory.
    """

    def journal(self, agent: AgentRow, problem: ProblemSpec) -> Journal:
        """Return a journal that updates this row's counters."""

    def load_for_decisions(
        self, agent: AgentRow, journal: Journal, contexts: Sequence[DecisionContext]
    ) -> None:
        """Load the earlier decisions and the open episodes that these requests refer to."""

    def lock_for_decisions(
        self, agent: AgentRow, journal: Journal, contexts: Sequence[DecisionContext]
    ) -> AgentRow:
        """Lock the agent, bring the journal up to date with other writers, and return the row."""

    def load_for_transitions(
        self, agent: AgentRow, journal: Journal, transitions: Sequence[Transition]
    ) -> Sequence[Decision]:
        """Load the decisions that these transitions refer to. Return those past their deadline."""

    def load_episodes(self, agent: AgentRow, journal: Journal, names: Collection[str]) -> None:
        """Load every step of these episodes that the journal does not hold yet."""

    def save(self, agent: AgentRow, changes: JournalChanges) -> None:
        """Store the decisions and episodes that changed in the journal."""

    def in_order(
        self,
        agent_id: int,
        numbers: range,
        limit: int,
        episode: str | None = None,
        arm: Arm | None = None,
    ) -> list[Decision]:
        """Return the first `limit` decisions with a number in the range, which may descend."""

    def unfinished(self, agent: AgentRow) -> tuple[list[Decision], dict[str, OpenEpisode]]:
        """Return the open episodes, their steps and the decisions that wait for an outcome.

        Anything that has a deadline is left out.
        """

    def action_counts(self, agent_id: int, after: int, since: float) -> Counter[tuple[int, int]]:
        """Count served actions by observation, past the number `after` and the time `since`."""

    def of_episodes(self, agent_id: int, names: Iterable[str]) -> list[Decision]:
        """Return every step of these episodes."""

    def of_units(self, agent_id: int, units: Collection[str], most: int = 2**31) -> list[Decision]:
        """Return the latest decisions of each of these units, up to `most` for each."""

    def erase(self, agent: AgentRow, names: Mapping[str, str]) -> None:
        """End, anonymise and rename episodes. A pending decision is closed with nothing learned."""


class Experiences(Protocol):
    """What agents have learned: counts, change detectors, allowed actions and released pairs.

    Every change is recorded under the agent's revision, which the writer raises first. A cache can
    then read only what is new.
    """

    def since(self, agent: AgentRow, problem: ProblemSpec, revision: int) -> Sequence[Experience]:
        """Return the changes after `revision`, oldest first. From 0 there is one, with totals."""

    def detectors_for(
        self, agent: AgentRow, journal: Journal, changes: JournalChanges
    ) -> ChangeDetectors | None:
        """Return the change detectors that these outcomes update, or None if they teach nothing."""

    def add(
        self, agent: AgentRow, problem: ProblemSpec, delta: CountDelta, detectors: ChangeDetectors
    ) -> None:
        """Apply a change to the counts, and store the detectors that it names."""

    def add_masks(self, agent: AgentRow, counts: Iterable[MaskCount]) -> None:
        """Add to the counts of how often each set of actions was allowed."""

    def add_releases(self, agent: AgentRow, version: int, releases: Iterable[Release]) -> None:
        """Record pairs that the guard released from this version of the bounds."""

    def drop_releases(self, agent_id: int, except_version: int) -> None:
        """Forget the releases from every other version of the bounds."""

    def detected_changes(self, agent_id: int) -> dict[tuple[int, int], Change]:
        """Return the last detected change in reward for each observation and action."""

    def counts_of_problem(self, problem_id: int, problem: ProblemSpec) -> Counts:
        """Return the reward counts of all the problem's agents together."""


@dataclass(frozen=True)
class LaunchPart(Generic[T]):
    """A document about an agent's launch. They are separate because few change at a time."""

    name: str
    form: TypeAdapter[T]
    empty: str


LIFT_TOTALS = LaunchPart("totals", TypeAdapter(Totals), "{}")
LIFT_POINTS = LaunchPart("points", TypeAdapter(list[Point]), "[]")
TRAFFIC_EVENTS = LaunchPart("changes", TypeAdapter(list[TrafficEvent]), "[]")
SPENDING = LaunchPart("spending", TypeAdapter(Spending), "{}")
RETURN_HISTORY = LaunchPart("returns", TypeAdapter(list[ReturnTotals]), "[]")


class Launches(Protocol):
    """The running totals behind the lift. A unit is identified only by a hash."""

    def read(self, agent_id: int, part: LaunchPart[T]) -> T:
        """Return one document."""

    def write(self, agent_id: int, part: LaunchPart[T], value: T) -> None:
        """Replace one document."""

    def units(self, agent_id: int, keys: Collection[int] | None = None) -> dict[int, UnitTotals]:
        """Return the totals of these units, or of all."""

    def save_units(self, agent_id: int, totals: Mapping[int, UnitTotals]) -> None:
        """Replace the totals of these units."""

    def erase_units(self, agent_id: int, keys: Collection[int] | None) -> None:
        """Delete the totals of these units, or of all."""


class Models(Protocol):
    """Fitted feature models, and the outcomes that they learn from, numbered as learned."""

    def load(self, agent_id: int) -> dict[str, bytes]:
        """Return the parts of the agent's model by name."""

    def save(self, agent_id: int, state: FitState, parts: Mapping[str, bytes]) -> None:
        """Store the model's state and replace these parts. Other parts stay as they are."""

    def first_outcome(self, agent_id: int) -> int | None:
        """Return the lowest number among the outcomes that are still stored."""

    def outcomes(self, agent_id: int, numbers: range) -> Sequence[Decision]:
        """Return the stored outcomes with these numbers, in order."""

    def corrected_after(self, agent_id: int, serial: int) -> Sequence[Decision]:
        """Return the outcomes whose latest correction is numbered above `serial`, in order."""
