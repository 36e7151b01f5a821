"""From the text in a request to indices, or to a refusal that says what would do."""

from collections.abc import Sequence

from ctpsrl.errors import Invalid
from ctpsrl.problem import Definition


def observation_of(problem: Definition, text: str | None) -> int:
    if text is not None:
        return problem.observations.require(text, "observation")
    if len(problem.observations) > 1:
        detail = "The problem has several observations, so `observation` must be given."
        raise Invalid("observation_required", detail)
    return 0


def observations_among(problem: Definition, texts: Sequence[str]) -> Sequence[int]:
    """The observations that a filter names, in declared order; all of them if it names none."""
    if not texts:
        return range(len(problem.observations))
    return sorted({observation_of(problem, text) for text in texts})


def step_of(problem: Definition, step: int | None) -> int:
    if step is None and problem.horizon > 1:
        raise Invalid("step_required", "Above horizon 1, `step` must be given. It counts from 0.")
    if step is not None and step >= problem.horizon:
        raise Invalid(
            "step_past_horizon",
            f"Step {step} is past the horizon: steps run from 0 to {problem.horizon - 1}. "
            "Begin a new episode.",
        )
    return step or 0
