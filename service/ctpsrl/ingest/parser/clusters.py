"""Find a log's unit of randomisation: a column whose groups of rows each share one action.

The rows of such a group are not independent trials of that action, so errors are clustered by it.
Clustering by many groups that needed none costs almost nothing, whereas missing them gives false
verdicts. Doubtful columns are therefore used.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctpsrl.ingest.options import Field
from ctpsrl.ingest.parser.hash_sample import HashSample
from ctpsrl.ingest.parser.keys import Keys, combined
from ctpsrl.ingest.parser.layout import Layout
from ctpsrl.ingest.parser.rows import NO_CLUSTER, Rows
from ctpsrl.ingest.validation_errors import shown
from ctpsrl_client.agreement import AGREEMENT, HANDFUL, SAME_UNITS, Groups
from ctpsrl_client.column_names import Candidate
from ctpsrl_client.messages import Message, give

FEW_CLUSTERS = "few_clusters"

_SAMPLE_GROUPS, _SAMPLE_ROWS = 2**14, 2**12
# A value with mixed actions in this share of the rows, such as 0 among ids, stands for nobody.
_PLACEHOLDER_SHARE = 0.03
_ACTION_BITS = np.uint64(16)


@dataclass(frozen=True)
class Clustering:
    """The column to cluster by, and the hashes of its values that stand for nobody.

    `few` is the number of groups if they are only a handful, and otherwise 0.
    """

    candidate: Candidate
    placeholders: tuple[int, ...] = ()
    few: int = field(default=0, compare=False)

    def warnings(self) -> Iterator[str]:
        if self.few:
            yield Message(
                "Each of the {groups} values of {column} has one action, so the log cannot tell "
                "whether actions were assigned to those groups or to single rows. Comparisons "
                "count {groups} independent groups, which rarely gives a verdict. If the column "
                "only describes the action, {fix}, or name the real unit in its place.",
                code=FEW_CLUSTERS,
                groups=self.few,
                column=shown(self.candidate.name),
                fix=give("map", Field.CLUSTER),
            )


class OtherClustersError(Exception):
    """The log is being read with the wrong clusters, and must be read again with those `found`."""

    def __init__(self, found: Clustering | None, is_final: bool) -> None:
        self.found, self.is_final = found, is_final


@dataclass(frozen=True)
class Assumption:
    """The clusters with which a log is read, and how much of it has been seen to support them."""

    candidates: Sequence[Candidate]
    clustering: Clustering | None = None
    is_guess: bool = True
    is_final: bool = False

    @classmethod
    def guessed(cls, candidates: Sequence[Candidate]) -> "Assumption":
        """Go by the names, which often saves starting again."""
        named = [each for each in candidates if each.is_read or each.names_people]
        return cls(candidates, Clustering(named[0]) if named and not named[0].is_read else None)

    def corrected(self, error: OtherClustersError) -> "Assumption":
        candidates = self.candidates
        if error.is_final:
            candidates = [error.found.candidate] if error.found else []
        return Assumption(candidates, error.found, False, error.is_final)

    def applied_to(self, layout: Layout) -> Layout:
        own = {Field.CLUSTER: self.clustering.candidate.columns} if self.clustering else {}
        probes = [candidate.columns for candidate in self.candidates]
        return replace(layout, indices=layout.indices | own, probes=probes)


class ClusterSearch:
    """Watch the candidates while a log is read, so that most logs need no second pass.

    The assumed clusters are checked after the first batch, when starting again is cheap, and after
    the last.
    """

    def __init__(self, assumed: Assumption) -> None:
        self._assumed, self.clustering = assumed, assumed.clustering
        self._is_checked = not assumed.is_guess
        # A sample of rows would have few repeats, so these hold all the rows of some values.
        self._values = [HashSample(_SAMPLE_GROUPS) for _ in assumed.candidates]
        # This one shows the values that are very frequent, which those may have missed.
        self._rows = HashSample(_SAMPLE_ROWS)

    def add(self, rows: Rows) -> Rows:
        """Take note of some rows, and return them without the clusters that are placeholders."""
        if not self._values or not len(rows):
            return rows
        hashes = [np.asarray(column) for column in rows.probes.flatten()]
        if not self._assumed.is_final:
            self._note(rows, hashes)
            if not self._is_checked:
                self._is_checked = True
                self._check(is_final=False)
        if self.clustering and self.clustering.placeholders:
            own = hashes[self._assumed.candidates.index(self.clustering.candidate)]
            is_nobody = np.isin(own, np.array(self.clustering.placeholders, np.uint64))
            return replace(rows, cluster=np.where(is_nobody, NO_CLUSTER, rows.cluster))
        return rows

    def finish(self) -> None:
        if self._rows.columns:
            self._check(is_final=True)

    def _note(self, rows: Rows, hashes: list[Keys]) -> None:
        labels = rows.dataset.astype(np.uint64) << _ACTION_BITS | rows.action.astype(np.uint64)
        ones = np.broadcast_to(1.0, len(rows))
        for candidate, sample, own in zip(
            self._assumed.candidates, self._values, hashes, strict=True
        ):
            # In a table of totals every row has one action, which means little unless it is a unit.
            sample.add(own, labels, np.maximum(rows.count, 1) if candidate.names_units else ones)
        records: Keys = rows.record.view(np.uint64)
        columns = {str(place): own for place, own in enumerate(hashes)}
        self._rows.add(combined(records, records), labels, ones, rewards=rows.reward, **columns)

    def _check(self, is_final: bool) -> None:
        rows = self._rows.columns
        judged = [
            _Column(candidate, sample, rows[str(place)], rows, self._rows.scale).judged()
            for place, (candidate, sample) in enumerate(
                zip(self._assumed.candidates, self._values, strict=True)
            )
        ]
        found = _coarsest([each for each in judged if each])
        if found != self.clustering:
            raise OtherClustersError(found, is_final)
        self.clustering = found


def _coarsest(judged: list[tuple[float, Clustering]]) -> Clustering | None:
    least = min((size for size, _ in judged), default=0.0)
    best = max(
        (each for size, each in judged if size <= SAME_UNITS * least),
        key=lambda each: (
            each.candidate.is_read,
            each.candidate.names_units,
            each.candidate.names_ids,
        ),
        default=None,
    )
    return None if best is None or best.candidate.is_read else best


class _Column:
    """What the samples show about one candidate. An empty value has the hash 0."""

    def __init__(
        self,
        candidate: Candidate,
        values: HashSample,
        in_rows: Keys,
        rows: dict[str, NDArray[Any]],
        row_scale: float,
    ) -> None:
        self._candidate, self._values, self._row_scale = candidate, values, row_scale
        self._in_rows, self._labels, self._rewards = in_rows, rows["labels"], rows["rewards"]

    def judged(self) -> tuple[float, Clustering] | None:
        """Return the number of clusters that the column gives, if it can be used.

        A mixed group counts as several. Merging unrelated units, as a date of birth does, then
        makes a column no coarser.
        """
        candidate, sample = self._candidate, self._values.columns
        placeholders = self._placeholders()
        nobody = np.array([0, *placeholders], np.uint64)
        is_alone, is_kept = np.isin(self._in_rows, nobody), ~np.isin(sample["hashes"], nobody)
        is_id = candidate.is_read or candidate.names_units or candidate.names_ids
        if candidate.is_number and is_alone.mean() > 0.5 and not is_id:
            return None  # An amount that is mostly 0.
        size, found, datasets = 0.0, [], sample["labels"] >> _ACTION_BITS
        for dataset in np.unique(datasets[is_kept]):
            own = is_kept & (datasets == dataset)
            weights = sample["weights"][own]
            groups = Groups.of(sample["hashes"][own], _actions(sample["labels"][own]), weights)
            size += groups.count
            if not candidate.is_read:
                size += 2 * groups.mixed / (groups.chance or 1)
                found.append(self._few(groups, dataset, weights.sum()))
        size = size * self._values.scale + is_alone.sum() * self._row_scale
        usable = [few for few in found if few is not None]
        if not (usable or candidate.is_read):
            return None
        return size, Clustering(candidate, placeholders, max(usable, default=0))

    def _placeholders(self) -> tuple[int, ...]:
        values, rows = np.unique(self._in_rows, return_counts=True)
        if len(values) < HANDFUL:
            return ()
        least = max(_PLACEHOLDER_SHARE * rows.sum(), HANDFUL * np.median(rows))
        found = []
        for value in values[(rows >= least) & (values != 0)]:
            own, overall = _disagreement(self._labels[self._in_rows == value]), self._labels
            if own > (1 - AGREEMENT) * _disagreement(overall):
                found.append(int(value))
        return tuple(found)

    def _few(self, groups: Groups, dataset: np.uint64, rows: float) -> int | None:
        """Return the number of units in a dataset if it is small, 0 if not, or None if no units."""
        candidate = self._candidate
        is_many, agrees = groups.are_many(self._values.scale), groups.agree(self._values.scale)
        if agrees and groups.are_significant and not self._restates_action(groups, dataset):
            if is_many:
                return 0
            if candidate.is_feature:
                return None  # A few values that decide the action are a rule of eligibility.
            return None if candidate.describes_action or self._restates_reward() else groups.count
        # A day's log may have each customer once, and the next day's log the same customers.
        is_varied = groups.count >= min(HANDFUL, rows / 2 if candidate.names_ids else HANDFUL)
        return 0 if candidate.names_people and is_varied and (agrees or not groups.mixed) else None

    def _restates_action(self, groups: Groups, dataset: np.uint64) -> bool:
        """Return whether some main action has only one value, as a control has one discount."""
        actions = _actions(self._labels[self._labels >> _ACTION_BITS == dataset])
        return groups.restate_action(np.bincount(actions), self._candidate.names_units)

    def _restates_reward(self) -> bool:
        """Return whether each value has one of a few rewards, as a status such as `bought` does."""
        is_known = ~np.isnan(self._rewards)
        values, rewards = self._in_rows[is_known].tolist(), self._rewards[is_known].tolist()
        is_determined = len(set(zip(values, rewards, strict=True))) == len(set(values))
        return is_determined and 1 < len(set(rewards)) <= 3 and not self._candidate.names_units


def _actions(labels: Keys) -> NDArray[np.intp]:
    return labels.astype(np.uint16).astype(np.intp)


def _disagreement(labels: Keys) -> float:
    shares = np.unique(labels, return_counts=True)[1] / len(labels)
    return float(1 - shares @ shares)
