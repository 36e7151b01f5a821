"""Survey the labels and rewards of logs, in order to propose or extend a problem."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ctpsrl.domain import limits
from ctpsrl.domain.errors import Invalid, OverLimit
from ctpsrl.domain.problem import FEATURES_REMEDY, UNPRINTABLE, Reward
from ctpsrl.ingest.options import ID_FIELDS, TIME_FIELDS, Field, ReadOptions
from ctpsrl.ingest.parser import values
from ctpsrl.ingest.parser.cells import Batch, Cells, FieldReader
from ctpsrl.ingest.parser.column_checks import Aggregate, aggregate_in
from ctpsrl.ingest.parser.layout import Layout
from ctpsrl.ingest.validation_errors import Faults, Rule, shown
from ctpsrl_client.identity import identity
from ctpsrl_client.messages import Message, give

Mask = NDArray[np.bool_]
Numbers = NDArray[np.float64]

_UNFIT_LABEL = Rule(
    "invalid_label",
    "cannot be a label",
    f"A label is printable text of at most {limits.LABEL_LENGTH} characters.",
)
_HUGE_REWARD = Rule(
    "reward_out_of_range", f"is beyond ±{limits.REWARD_MAGNITUDE:g}", "Use a larger unit."
)
_STATE_RANGE = Message("{fix} to state its range.", fix=give("reward", ...))


class RewardsSeen:
    """The range of the rewards seen so far, from which a reward declaration is proposed."""

    def __init__(self) -> None:
        self._low, self._high, self._is_binary = np.inf, -np.inf, True
        self._has_empty = self._has_totals = False

    def add(self, rewards: Numbers) -> None:
        known = rewards[~np.isnan(rewards)]
        self._has_empty |= len(known) < len(rewards)
        self._low, self._high = known.min(initial=self._low), known.max(initial=self._high)
        self._is_binary &= bool(((known == 0) | (known == 1)).all())

    def include(self, other: "RewardsSeen") -> None:
        self._low, self._high = min(self._low, other._low), max(self._high, other._high)
        self._is_binary &= other._is_binary
        self._has_empty |= other._has_empty

    def add_totals(self, totals: Numbers, counts: Numbers) -> None:
        """Add totals of rewards. They do not reveal the range, but may be counts of successes."""
        self.add(totals[(counts == 1) | np.isnan(totals)])
        summed = (counts != 1) & ~np.isnan(totals)
        totals, counts = totals[summed], counts[summed]
        self._has_totals |= bool(len(totals))
        self._is_binary &= not ((totals % 1 != 0) | (totals < 0) | (totals > counts)).any()

    def proposed(
        self, missing_rewards: Collection[float], aggregates: Collection[Aggregate]
    ) -> Reward:
        """Propose a reward: the values 0 and 1 if no others occur, and otherwise a range.

        `missing_rewards` are the values that the user gave for empty rewards. If none was given, an
        empty reward may well be 0, so the range then includes 0.
        """
        if self._low > self._high and not self._has_totals:
            raise Invalid("unknown_reward", "No row of the log has a reward. " + _STATE_RANGE)
        if self._is_binary and set(missing_rewards) <= {0, 1}:
            return Reward((0.0, 1.0))
        if self._has_totals:
            raise Invalid(
                "unknown_reward",
                "The log has totals that are not counts of successes, and they do not show how "
                "small or large one decision's reward can be. " + _STATE_RANGE,
            )
        ends = [float(self._low), float(self._high), *map(float, missing_rewards)]
        for aggregate in aggregates:
            if aggregate.is_share:
                ends += [0.0, 1.0]
            elif aggregate.is_evident:
                raise Invalid("unknown_reward", aggregate.message)
        if (self._has_empty and not missing_rewards) or min(ends) == max(ends):
            ends.append(0.0)
        return Reward((min(ends), max(ends)), is_range=True)


class SeenValues:
    """The labels and rewards that occur in some rows."""

    def __init__(self) -> None:
        self.observations: set[str] = set()
        self.next_observations: set[str] = set()
        self.actions: set[str] = set()
        self.rewards = RewardsSeen()


class Survey:
    """Collect labels and rewards, ignoring the rows that an upload would skip.

    A `declared` label is never taken for a missing value.
    """

    def __init__(self, declared: Collection[str] = ()) -> None:
        self._declared = frozenset(declared)
        # The first spelling of each label, by its canonical form.
        self._spellings: dict[str, str] = {}
        self._labelled = SeenValues()
        # Rows with an empty observation count only if no row has an observation.
        self._unobserved = SeenValues()
        self._has_empty_observations = False
        self.aggregates: list[Aggregate] = []

    @property
    def seen(self) -> SeenValues:
        labelled, unobserved = self._labelled, self._unobserved
        if self._has_empty_observations and len(labelled.observations) == 1:
            # A problem with one observation lets rows omit it, so the empty cells would be read as
            # that observation.
            raise Invalid(
                "empty_label",
                f"The observation is {shown(min(labelled.observations))} or else empty. Give the "
                "empty cells a label of their own, or remove those rows.",
            )
        if not (labelled.actions or unobserved.actions):
            raise Invalid("empty_log", "The log has no row with an action.")
        return labelled if labelled.actions else unobserved

    def add(self, layout: Layout, options: ReadOptions) -> None:
        self._mark, self._skips = layout.source.decimal_mark, options.skip_empty_labels
        self._rewards = values.Decimals(self._mark)
        self._totals = values.Decimals(self._mark, are_totals=True)
        self._faults = faults = Faults()
        for batch in FieldReader(layout.source, layout.without(*ID_FIELDS, *TIME_FIELDS).indices):
            acted = self._is_labelled(batch.fields[Field.ACTION])
            observed = acted
            if cells := batch.fields.get(Field.OBSERVATION):
                observed = acted & self._is_labelled(cells)
                spelled = cells.spread(
                    cells.map_distinct(lambda text: bool(values.label_text(text)), np.bool_)
                )
                self._has_empty_observations |= bool((acted & ~spelled).any())
            self._add_rows(batch, observed, self._labelled)
            self._add_rows(batch, acted & ~observed, self._unobserved)
            if faults.overflowed:
                break
        self._rewards.finish(faults)
        self._totals.finish(faults)
        if faults:
            raise faults.refusal(layout.source.locate, layout.source.unit)
        self.aggregates += filter(None, [aggregate_in(layout, options)])

    def _labels(self, cells: Cells) -> list[str]:
        """Return the label of each distinct text, or an empty string if it has none."""
        proposed = map(values.proposed_label, cells.distinct.to_pylist())
        labels = [self._spellings.setdefault(identity(label), label) for label in proposed]
        if not self._skips:
            return labels
        pairs = zip(labels, values.seems_missing(labels), strict=True)
        return [
            "" if missing and label not in self._declared else label for label, missing in pairs
        ]

    def _is_labelled(self, cells: Cells) -> Mask:
        return cells.spread(np.array(list(map(bool, self._labels(cells))), np.bool_))

    def _add_rows(self, batch: Batch, chosen: Mask, seen: SeenValues) -> None:
        if not chosen.any():
            return
        given = {field: _select(cells, chosen) for field, cells in batch.fields.items()}
        self._gather(given[Field.ACTION], seen.actions, limits.ACTIONS)
        if cells := given.get(Field.OBSERVATION):
            self._gather(cells, seen.observations, limits.OBSERVATIONS)
        if cells := given.get(Field.NEXT_OBSERVATION):
            used = ~cells.spread(cells.map_distinct(values.is_missing, np.bool_))
            if terminated := given.get(Field.TERMINATED):
                used &= ~values.read_flags(terminated, self._faults)
            self._gather(_select(cells, used), seen.next_observations, limits.OBSERVATIONS)
        self._add_rewards(given, seen.rewards)

    def _add_rewards(self, given: dict[Field, Cells], seen: RewardsSeen) -> None:
        cells, sums = given.get(Field.REWARD), given.get(Field.REWARD_SUM)
        if cells:
            rewards = self._rewards.read(cells, self._faults)
            cells.report(self._faults, _HUGE_REWARD, np.abs(rewards) > limits.REWARD_MAGNITUDE)
            seen.add(rewards[~np.isnan(rewards)] if sums else rewards)
        if sums:
            totals = sums.spread(self._totals.read(sums, self._faults))
            counts = given[Field.COUNT]
            sizes = counts.spread(values.read_whole_numbers(counts, self._faults, self._mark))
            lacking = np.isnan(cells.spread(rewards)) if cells else slice(None)
            seen.add_totals(totals[lacking], sizes[lacking])

    def _gather(self, cells: Cells, labels: set[str], limit: int) -> None:
        texts = self._labels(cells)
        unfit = [
            len(text) > limits.LABEL_LENGTH or bool(UNPRINTABLE.search(text)) for text in texts
        ]
        cells.report(self._faults, _UNFIT_LABEL, np.array(unfit, np.bool_))
        labels.update(filter(None, texts))
        if len(labels) > limit:
            remedy = "Map another column, or group its values into fewer."
            if labels is self._labelled.observations:
                remedy += " " + FEATURES_REMEDY
            raise OverLimit(
                f"The column {shown(cells.column)} has more than the limit of {limit:,} labels. "
                + remedy
            )


def _select(cells: Cells, chosen: Mask) -> Cells:
    if chosen.all():
        return cells
    return Cells(cells.column, cells.texts.filter(pa.array(chosen)), cells.records[chosen])
