"""Above horizon 1, choose between comparing whole episodes and joining single steps."""

from dataclasses import replace

from ctpsrl.inference.comparison.difference import Analysis
from ctpsrl.inference.comparison.policies import LoggedPolicy
from ctpsrl.inference.comparison.sampling_error import Risk
from ctpsrl.reports.comparisons.data import ComparisonData, Strata
from ctpsrl.reports.comparisons.requests import Question

# Passing the test does not prove the Markov assumption, so it must buy a great deal.
FAR_WIDER = 3.0
_RISK = Risk(0.05)


def with_method(data: ComparisonData, question: Question, gamma: float | None) -> Question:
    """Keep whole episodes, unless single steps are allowed and give a far narrower interval.

    Only the widths are compared, at the `gamma` that was asked for and with no hidden bias. One
    method then serves the whole answer, so that its figures agree with each other. Single steps
    are never allowed if some log has nothing else, because that log cannot be tested.
    """
    whole, steps = question.strata, question.strata.single_steps
    if whole.logs.without_episodes:
        if whole.logs.episodes or _needs_only_totals(question):
            return question
        return replace(question, strata=replace(whole, logs=replace(whole.logs, is_unlinked=True)))
    if steps is None or steps is whole:
        return question

    def width(strata: Strata, gammas: tuple[float, ...]) -> float:
        found = Analysis(strata.estimator, gammas, _RISK).interval(
            *question.policies, question.among
        )
        return found.upper - found.lower

    tried = dict.fromkeys((data.gammas(1.0), data.gammas(gamma)))
    is_linked = whole.logs.episodes and whole.logs.episodes.check.is_tested
    if not is_linked or any(width(whole, each) > FAR_WIDER * width(steps, each) for each in tried):
        return replace(question, strata=steps)
    return question


def _needs_only_totals(question: Question) -> bool:
    """Return whether both policies are those of complete logs, whose mean returns are known."""
    logs = question.strata.logs
    return question.among is None and all(
        isinstance(each, LoggedPolicy) and logs.mean_return(each.dataset) is not None
        for each in question.policies
    )
