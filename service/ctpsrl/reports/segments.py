"""The report of a problem with features: the usual one, with segments for its observations."""

from collections.abc import Iterator, Sequence

import numpy as np

from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.problem import Labels, ProblemSpec
from ctpsrl.inference.segments.groups import Grouping
from ctpsrl.inference.segments.partition import MIN_ROWS_TO_SEARCH, Partition
from ctpsrl.inference.segments.randomisation import FALSE_ALARM_RATE
from ctpsrl.jit import Integers
from ctpsrl.reports.comparisons.records import NO_LEAD, Lead
from ctpsrl.reports.findings import Findings


class SegmentFindings(Findings):
    def __init__(
        self,
        problem: ProblemSpec,
        division: Partition,
        confidence: float,
        step: int = 0,
        *,
        lead: Lead = NO_LEAD,
    ) -> None:
        is_grouped = isinstance(division.segments, Grouping)
        noun = "group" if is_grouped else "segment"
        super().__init__(division.problem, division.evidence(confidence), step, noun, lead)
        self._labels, self._within = problem.observations, division.observations
        if not self.facts.lines.any():
            return
        search = _search if problem.horizon == 1 else _search_of_episodes
        self.advice = [
            *_dependences(division),
            *self.advice,
            *([_whole_state(noun)] if problem.horizon > 1 else []),
            *([_groups()] if is_grouped else search(division, round(self.facts.lines.sum()))),
            f"A bound is about the mean of its {noun}. An action that is ruled out there may "
            "still be the best for some of its cases.",
        ]

    def among(self, texts: Sequence[str]) -> Sequence[int]:
        rules = self.facts.problem.observations
        return segments_among(texts, self._labels, rules, self._within, self.facts.noun)


def segments_among(
    texts: Sequence[str], labels: Labels, rules: Labels, within: Integers, noun: str = "segment"
) -> Sequence[int]:
    """A filter names a segment by its rule, or all those within an observation by its label."""
    chosen = set[int]()
    for text in texts:
        if (label := labels.find(text)) is not None:
            chosen.update(np.flatnonzero(within == label).tolist())
        elif (segment := rules.find(text)) is not None:
            chosen.add(segment)
        else:
            raise Invalid(
                "unknown_observation",
                f"{text!r} is neither an observation nor a {noun} of this report, such as "
                f"{rules[0]!r}. Those can change with the logs, `dataset` and `by`.",
            )
    return sorted(chosen) if texts else range(len(rules))


def _names(datasets: Sequence[str]) -> str:
    more = f" and {len(datasets) - 3:,} more" if len(datasets) > 3 else ""
    return ", ".join(map(repr, datasets[:3])) + more


def _dependences(division: Partition) -> Iterator[str]:
    for each in division.dependences:
        yield (
            f"{each.dataset!r} is declared unconfounded, but its feature {each.feature!r} predicts "
            f"the action: where {each.where}, {each.action!r} has {each.share:.1%} of the lines, "
            f"and chance would give it {each.expected:.1%}. So these bounds may be wrong. Declare "
            "the dataset confounded, import it with its propensities (`map=propensity:COLUMN`) or, "
            "if it was randomised within groups, make those groups the observation labels. "
            f"Randomised logs get this warning at most {FALSE_ALARM_RATE:.0%} of the time."
        )


def _groups() -> str:
    return (
        "The groups were made from the features alone, so the bounds use all the lines. The "
        "confidence covers this one grouping: among many that are tried, one can mislead by luck."
    )


def _whole_state(noun: str) -> str:
    unmet = " A group with no logged line is taken never to be reached." * (noun == "group")
    return (
        f"This report takes a {noun} for the whole state: rewards and next steps are assumed to "
        f"depend on a case only through its {noun}. If cases that differ within one are reached by "
        f"different actions, the values of whole episodes can be wrong.{unmet}"
    )


def _without_lines(division: Partition) -> str:
    return (
        f"A saved agent keeps the counts of {_names(division.without_rows)} but no lines, "
        "so this report cannot divide them by features. Ask the problem that it was saved "
        "from, or upload the logs to a new one."
    )


def _search_of_episodes(division: Partition, bounded: int) -> Iterator[str]:
    if division.without_rows:
        yield _without_lines(division)
        return
    is_divided = len(division.observations) > division.observations[-1] + 1
    if division.searched:
        nothing = " No feature clearly mattered, so nothing is divided." * (not is_divided)
        yield (
            f"{division.searched:,} lines, of episodes taken at random by their ids, went into the "
            f"search for segments.{nothing} The bounds leave out every episode with such an id: "
            f"they use {bounded:,} lines."
        )
    elif not division.frozen:
        yield (
            f"No lines went into finding segments, which takes about {MIN_ROWS_TO_SEARCH} at an "
            "observation, in episodes that have ids or end with a flag. The bounds use them all."
        )
    if not division.frozen:
        yield "Until an agent uses the segments, they are learned anew whenever the logs change."
    else:
        how = "" if is_divided else " with nothing divided"
        yield (
            f"The segments were frozen{how} when an agent first used them. To learn them anew, "
            "delete the problem's agents."
        )


def _search(division: Partition, bounded: int) -> Iterator[str]:
    if division.without_rows:
        yield _without_lines(division)
    elif division.set_aside:
        yield (
            f"{division.searched:,} lines, taken at random, went into finding the segments. Where "
            f"cases are divided, the bounds leave those out: they use {bounded:,} lines. To "
            "bound groups of your own on all the lines, group by a feature."
        )
    elif division.searched:
        yield (
            f"{division.searched:,} lines, taken at random, went into a search for segments. No "
            "feature clearly changed what was done or which action did best, so nothing is "
            f"divided. The bounds use all {bounded:,} lines, with a little more margin for the "
            "search."
        )
    elif not division.unsearched:
        yield (
            f"No lines went into finding segments, which takes {MIN_ROWS_TO_SEARCH} at an "
            "observation. "
            "The bounds use them all."
        )
    if division.unsearched:
        yield (
            f"No segments were sought in {_names(division.unsearched)}: totals of a reward range "
            "cannot be split into lines to search and lines to bound. Group by a feature, upload "
            "single lines or, if the reward has only two values, declare those."
        )
