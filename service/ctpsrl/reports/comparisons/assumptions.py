"""What a verdict rests on, and where the logs themselves speak against that."""

import math
from collections import defaultdict
from collections.abc import Iterator

from ctpsrl.inference.comparison.policies import Logged
from ctpsrl.inference.counts import has_propensities
from ctpsrl.inference.segments.profiles import label_mismatch
from ctpsrl.reports.comparisons.records import Assumption
from ctpsrl.reports.comparisons.requests import ComparisonOptions, Question, listed
from ctpsrl.reports.comparisons.subject import ComparisonData, Strata

PICKED = Assumption(
    "picked_from_data",
    "These sides were picked because they look best in the data. The margin is wider to pay for "
    "that, so a comparison that you chose beforehand gets a narrower interval.",
)


def assumptions_of(
    subject: ComparisonData, strata: Strata, terms: ComparisonOptions
) -> list[Assumption]:
    """Of anything that is concluded from these logs."""
    return [Assumption(*each) for each in (*_bias(subject, strata, terms), *_world(subject, terms))]


def assumptions_of_question(
    subject: ComparisonData, question: Question, terms: ComparisonOptions
) -> list[Assumption]:
    found = assumptions_of(subject, question.strata, terms)
    if subject.problem.horizon == 1:
        return found
    logs = question.strata.logs
    if not logs.has_starts:
        text = (
            "No line is known to begin an episode, so episodes are taken to begin at each "
            "observation as often as the logs have lines there. Or name one, with `observation`."
        )
        found.append(Assumption("unknown_starts", text))
    logged = (side.dataset for side in question.sides if isinstance(side, Logged))
    if names := [logs.datasets[k].name for k in logged if logs.mean_return(k) is None]:
        text = (
            f"The policy behind {listed(names)} chose in the same way at every step. That cannot "
            "be checked, as its episodes are not all logged whole."
        )
        found.append(Assumption("same_at_every_step", text))
    return found


def _bias(
    subject: ComparisonData, strata: Strata, terms: ComparisonOptions
) -> Iterator[tuple[str, str]]:
    gammas, alike = subject.gammas(terms.gamma), defaultdict[tuple[float, bool], list[str]](list)
    for k in sorted(subject.logged):
        dataset = subject.datasets[k]
        alike[gammas[k], gammas[k] < math.inf and has_propensities(dataset.counts)].append(
            dataset.name
        )
    known = f"the {strata.noun}" if len(strata.within) > 1 else ""
    for (gamma, is_weighted), names in alike.items():
        if is_weighted:
            yield (
                "propensities",
                f"The propensities of {listed(names)} are those of the actions taken, and every "
                "action had a chance in every case, not far below the least that was logged.",
            )
        basis = "the propensities" if is_weighted else known
        if gamma == 1:
            by = f"{basis} and chance" if basis else "chance"
            yield "no_hidden_bias", f"In {listed(names)}, actions were chosen by {by} alone."
        elif gamma < math.inf:
            yield (
                "limited_bias",
                f"In {listed(names)}, nothing {f'beyond {basis}' if basis else 'about a case'} "
                f"made the odds of an action more than {gamma:g} times higher or lower.",
            )
    if len(subject.logged) > 1:
        names = [subject.datasets[k].name for k in sorted(subject.logged)]
        yield (
            "same_mix",
            f"{listed(names)} met the same mix of cases, also in what went unrecorded. That holds "
            "if chance decided which one a case went to. If anything else did, import them as one "
            "dataset.",
        )


def _world(subject: ComparisonData, terms: ComparisonOptions) -> Iterator[tuple[str, str]]:
    problem = subject.problem
    yield (
        "same_world",
        "Future cases are like the logged ones, and no line was kept or dropped for its outcome.",
    )
    unit = "Lines" if problem.horizon == 1 else "Episodes"
    yield (
        "independent_cases",
        f"{unit} are independent. If a few customers make many of them, the margin is too narrow.",
    )
    if problem.horizon > 1:
        state = "segment" if problem.features else "observation"
        yield (
            "observation_is_state",
            f"The {state} is all that carries over from one step to the next: what went "
            "unrecorded is new at each step, and the step itself changes nothing.",
        )
    if problem.reward.is_range:
        yield "reward_range", f"Every reward is {problem.reward}, also for actions not taken."
    if returns := problem.shape.returns:
        yield "returns", f"Every episode returns between {returns[0]:g} and {returns[1]:g}."
    if not terms.confidence:
        yield "no_margin", "The logs are so large that chance plays no part: there is no margin."
    elif not terms.sequential:
        yield (
            "one_look",
            "You look once. If you look again as lines come in, and stop at a verdict, compare "
            "with `sequential=true`.",
        )


def warnings_of(subject: ComparisonData) -> list[str]:
    division, names = subject.division, [dataset.name for dataset in subject.datasets]
    found = [
        f"{each.dataset!r} is declared unconfounded, but its feature {each.feature!r} predicts the "
        "action, so the verdict may be wrong. Declare it confounded, or import its propensities."
        for each in division.dependences
    ]
    if len(subject.logged) < 2:
        return found
    cases = subject.by_label.logs.cases
    if mismatch := division.profile.mismatch or label_mismatch(subject.problem, names, cases):
        found.append(
            f"The datasets did not meet the same mix of cases: where {mismatch.where}, "
            f"{mismatch.action!r} has {mismatch.share:.1%} of them, and chance would give it "
            f"{mismatch.expected:.1%}. They may differ in what went unrecorded too, and then the "
            "verdict may be wrong. Import them as one dataset, or use one alone."
        )
    return found
