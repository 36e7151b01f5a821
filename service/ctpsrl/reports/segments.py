"""The report of a problem with features, in which segments take the place of observations."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.problem import Labels, ProblemSpec
from ctpsrl.inference.episodes.placing import PlacedEpisodes
from ctpsrl.inference.segments.groups import Grouping
from ctpsrl.inference.segments.partition import MIN_ROWS_TO_SEARCH, Partition
from ctpsrl.jit import Integers
from ctpsrl.reports.comparisons.records import Lead
from ctpsrl.reports.comparisons.statements import listed
from ctpsrl.reports.facts import Facts
from ctpsrl.reports.findings import Findings
from ctpsrl_client.display.naming import Naming
from ctpsrl_client.messages import Message, Option

_ABOUT_GROUPS = (
    "The groups depend only on the features, so the bounds use all the rows. The confidence covers "
    "this one grouping. If you try many, one of them may mislead by chance."
)


class SegmentFindings(Findings):
    def __init__(
        self,
        problem: ProblemSpec,
        partition: Partition,
        confidence: float,
        step: int,
        lead: Lead,
        naming: Naming,
        episodes: PlacedEpisodes | None = None,
    ) -> None:
        is_grouped = isinstance(partition.segments, Grouping)
        noun = "group" if is_grouped else "segment"
        facts = Facts(
            partition.problem, partition.evidence(confidence), step, noun, naming, episodes
        )
        search = _about_search if problem.horizon == 1 else _about_episode_search
        is_divided = partition.problem.observations != problem.observations
        notes = [
            *([_whole_state(noun)] if problem.horizon > 1 and not facts.whole_episodes else []),
            *(_about_samples(partition, noun) if is_divided else ()),
            *([_ABOUT_GROUPS] if is_grouped else search(partition, round(facts.rows.sum()))),
            f"A bound applies to the mean of its {noun}. An action that is ruled out there may "
            "still be the best in some of its contexts.",
        ]
        super().__init__(facts, lead, notes)
        self._labels, self._within = problem.observations, partition.observations

    def among(self, texts: Sequence[str]) -> Sequence[int]:
        facts, rules = self.facts, self.facts.problem.observations
        within, short_names = self._within, facts.naming.short_names
        return segments_among(texts, self._labels, rules, within, facts.noun, short_names)


def segments_among(
    texts: Sequence[str],
    labels: Labels,
    rules: Labels,
    within: Integers,
    noun: str = "segment",
    short_names: Mapping[str, str] | None = None,
) -> Sequence[int]:
    """Return the segments that `texts` name, or all if there are none.

    A text is a segment's rule or short name, or a label, which names all the segments within it.
    """
    full_names = {short: rule for rule, short in (short_names or {}).items()}
    chosen = set[int]()
    for text in texts:
        if (label := labels.find(text)) is not None:
            chosen.update(np.flatnonzero(within == label).tolist())
        elif (segment := rules.find(full_names.get(text, text))) is not None:
            chosen.add(segment)
        else:
            detail = Message(
                "{text!r} is neither an observation nor a {noun} of these logs, such as "
                "{example!r}. Those can change with the logs, with {dataset} and with {by}.",
                text=text,
                noun=noun,
                example=rules[0],
                dataset=Option("dataset"),
                by=Option("by"),
            )
            raise Invalid("unknown_observation", detail)
    return sorted(chosen) if texts else range(len(rules))


def _whole_state(noun: str) -> str:
    unmet = " A group with no logged rows is assumed never to be reached." * (noun == "group")
    return (
        f"This report takes a {noun} for the whole state: it assumes that rewards and next steps "
        f"depend on nothing else. If different actions lead to different contexts within one "
        f"{noun}, the values of whole episodes can be wrong.{unmet}"
    )


def _about_samples(partition: Partition, noun: str) -> Iterator[str]:
    for dataset in partition.datasets:
        if dataset.sampling_rate < 1:
            yield (
                f"Only a random sample of {dataset.name!r} has features, so the {noun}s and their "
                f"bounds use about {100 * dataset.sampling_rate:.2g}% of its rows. The notes below "
                "refer to those rows."
            )


def _without_rows(partition: Partition) -> str:
    return (
        f"A saved agent keeps the counts of {listed(partition.without_rows)} but no rows, "
        "so this report cannot divide them by features. Use the problem that it was saved "
        "from, or upload the logs to a new one."
    )


def _about_episode_search(partition: Partition, bounded: int) -> Iterator[str]:
    if partition.without_rows:
        yield _without_rows(partition)
        return
    is_divided = len(partition.observations) > partition.observations[-1] + 1
    if partition.searched:
        nothing = " No feature clearly mattered, so nothing is divided." * (not is_divided)
        yield (
            f"The search for segments used {partition.searched:,} rows, from episodes chosen at "
            f"random by their ids.{nothing} The bounds leave out every episode with such an id, "
            f"and use {bounded:,} rows."
        )
    else:
        yield (
            f"There was no search for segments, which needs about {MIN_ROWS_TO_SEARCH} rows at an "
            "observation, in episodes that have ids or end with a flag. The bounds use all rows."
        )


def _about_search(partition: Partition, bounded: int) -> Iterator[str]:
    if partition.without_rows:
        yield _without_rows(partition)
    elif partition.set_aside:
        yield (
            f"A random sample of {partition.searched:,} rows went into finding the segments. Where "
            f"an observation is divided, the bounds leave those rows out, so they use {bounded:,} "
            "rows. To use all the rows, group by a feature of your choice."
        )
    elif partition.searched:
        yield (
            f"The search for segments used a random sample of {partition.searched:,} rows. No "
            "feature clearly changed which action was taken or did best, so nothing is divided. "
            f"The bounds use all {bounded:,} rows, and are slightly wider to allow for the search."
        )
    elif not partition.unsearched:
        yield (
            f"There was no search for segments, which needs {MIN_ROWS_TO_SEARCH} rows at an "
            "observation. The bounds use all rows."
        )
    if partition.unsearched:
        yield (
            f"No segments were sought in {listed(partition.unsearched)}, because totals of a "
            "reward range cannot be split between the search and the bounds. Group by a feature or "
            "upload single rows. If the reward has only two values, you can also declare those."
        )
