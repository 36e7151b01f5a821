"""A problem with features above horizon 1, as its bounds see it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from ctpsrl.agent.features import values_of
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.segments.episodes import EpisodeSegments
from ctpsrl.inference.segments.partition import with_observations
from ctpsrl.inference.segments.trees import Segmentation
from ctpsrl.reports.segments import segments_among


@dataclass(frozen=True, kw_only=True)
class SegmentedProblem(ProblemSpec):
    """A problem with segments as its observations, so that the rest of the code works on them."""

    original: ProblemSpec
    segments: EpisodeSegments

    @classmethod
    def of(cls, problem: ProblemSpec, segments: EpisodeSegments) -> Self:
        trees = segments.covering(problem).trees
        divided = with_observations(problem, trees.rules(problem), trees.observations)
        fields = {name: getattr(divided, name) for name in ProblemSpec.__dataclass_fields__}
        fields["features"] = problem.features
        return cls(**fields, original=problem, segments=segments)

    @classmethod
    def of_data(cls, problem: ProblemSpec, segments: object) -> ProblemSpec:
        """Apply stored segments, if there are any. Raise ValueError if they do not fit."""
        if segments is None:
            return problem
        return cls.of(problem, EpisodeSegments.of_data(segments, problem))

    @property
    def declared(self) -> ProblemSpec:
        return self.original

    @cached_property
    def for_fitting(self) -> Self:
        gross = self.original.for_fitting
        return (
            self if gross is self.original else replace(self, costs=(), metrics=(), original=gross)
        )

    @cached_property
    def trees(self) -> Segmentation:
        return self.segments.covering(self.original).trees

    def segment_of(self, label: int, features: str | None) -> str:
        """Return the rule that a context meets, given its declared label and stored features."""
        return self.observations[self.trees.segment_of_case(self, label, values_of(features))]

    def observations_among(self, texts: Sequence[str]) -> Sequence[int]:
        within = self.trees.observations
        return segments_among(texts, self.original.observations, self.observations, within)
