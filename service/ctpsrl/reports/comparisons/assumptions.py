"""List what a verdict assumes, and warn where the logs contradict those assumptions."""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from ctpsrl.domain.declaration import about_costs
from ctpsrl.inference.comparison.policies import LoggedPolicy
from ctpsrl.inference.counts import has_propensities
from ctpsrl.inference.segments.profiles import label_mismatch
from ctpsrl.reports.comparisons.data import ComparisonData, Strata
from ctpsrl.reports.comparisons.records import Assumption
from ctpsrl.reports.comparisons.requests import ComparisonOptions, Question
from ctpsrl.reports.comparisons.statements import listed
from ctpsrl_client.messages import Message, give

PICKED = Assumption(
    "picked_from_data",
    "These policies were chosen because they look best in the data. The interval is widened to "
    "allow for that, so a comparison that you chose in advance gets a narrower one.",
)


def assumptions_of(
    data: ComparisonData, strata: Strata, options: ComparisonOptions
) -> list[Assumption]:
    """List the assumptions behind any conclusion from these logs."""
    return [
        Assumption(*each)
        for each in (
            *_bias_assumptions(data, strata, options),
            *_general_assumptions(data, strata, options),
        )
    ]


def assumptions_of_question(
    data: ComparisonData, question: Question, options: ComparisonOptions
) -> list[Assumption]:
    """Add the assumptions that depend on the policies being compared."""
    found = assumptions_of(data, question.strata, options)
    found += dict.fromkeys([*question.policy.assumptions, *question.against.assumptions])
    logs = question.strata.logs
    if data.problem.horizon == 1 or logs.episodes or logs.is_unlinked:
        return found
    if not logs.has_starts:
        text: str = Message(
            "No row is known to begin an episode, so episodes are assumed to begin at each "
            "observation in proportion to its rows. To name the start instead, {fix}.",
            code="unknown_starts",
            fix=give("observation"),
        )
        found.append(Assumption("unknown_starts", text))
    logged = (policy.dataset for policy in question.policies if isinstance(policy, LoggedPolicy))
    if names := [logs.datasets[k].name for k in logged if logs.mean_return(k) is None]:
        text = (
            f"The policy behind {listed(names)} chose in the same way at every step. That cannot "
            "be checked, because some of its episodes are not logged in full."
        )
        found.append(Assumption("same_at_every_step", text))
    return found


def _bias_assumptions(
    data: ComparisonData, strata: Strata, options: ComparisonOptions
) -> Iterator[tuple[str, str]]:
    gammas, alike = data.gammas(options.gamma), defaultdict[tuple[float, bool], list[str]](list)
    for k in sorted(data.logged):
        is_weighted = gammas[k] < math.inf and has_propensities(data.datasets[k].logged_counts)
        alike[gammas[k], is_weighted].append(data.datasets[k].name)
    known = f"the {strata.noun}" if len(strata.within) > 1 else ""
    episodes = strata.logs.episodes
    if fit := data.fits[0] if data.fits else episodes and episodes.sample:
        labels = len(data.problem.observations) > 1
        columns = ["the features"] * bool(fit.features) + ["the observation"] * labels
        columns += ["the time"] * fit.has_times + ["the earlier steps"] * bool(episodes)
        known = " and ".join(filter(None, [", ".join(columns[:-1]), *columns[-1:]]))
    for (gamma, is_weighted), names in alike.items():
        if is_weighted:
            yield (
                "propensities",
                f"The propensities of {listed(names)} are those of the actions taken, and every "
                "action always had a probability not far below the smallest that was logged.",
            )
        basis = "the propensities" if is_weighted else known
        if gamma == 1:
            given = f", given {basis}" if basis else ""
            yield "no_hidden_bias", f"In {listed(names)}, actions were chosen at random{given}."
        elif gamma < math.inf:
            yield (
                "limited_bias",
                f"In {listed(names)}, nothing {f'beyond {basis}' if basis else 'unrecorded'} "
                f"changed the odds of an action by more than a factor of {gamma:g}"
                f"{' at any one step' * bool(episodes)}.",
            )
    if len(data.logged) > 1:
        names = [data.datasets[k].name for k in sorted(data.logged)]
        yield (
            "same_mix",
            f"{listed(names)} cover the same mix of contexts, including what went unrecorded. That "
            "holds if rows went to one or another at random. If not, import them as one dataset.",
        )


def _general_assumptions(
    data: ComparisonData, strata: Strata, options: ComparisonOptions
) -> Iterator[tuple[str, str]]:
    problem = data.problem
    yield (
        "same_world",
        "The future resembles the logs, and no row was kept or dropped because of its outcome.",
    )
    unit = "Rows" if problem.horizon == 1 else "Episodes"
    independent = f"{unit} are independent. If many share a customer, the interval is too narrow."
    has_repeats = data.episodes and data.episodes.sample.has_repeats
    if has_repeats or (data.fits and data.fits[0].cluster_size > 1):
        independent = "Units are independent of each other. The rows of one unit need not be."
    yield "independent_cases", independent
    if problem.horizon > 1 and not (strata.logs.episodes or strata.logs.is_unlinked):
        state = "segment" if problem.features else "observation"
        yield (
            "observation_is_state",
            f"The {state} is all that carries over from one step to the next. Unrecorded "
            "causes are new at each step, and the step number itself has no effect.",
        )
    if problem.costs:
        yield "costs", about_costs(problem)
    if problem.reward.is_range:
        value = f"value of {data.metric.name!r}" if data.metric else "reward"
        yield "reward_range", f"Every {value} is {problem.reward}, even for actions not taken."
    if returns := problem.shape.returns:
        gross = ", before costs" * bool(problem.costs)
        yield "returns", f"Every episode returns between {returns[0]:g} and {returns[1]:g}{gross}."
    if not options.confidence:
        yield "no_margin", "The logs are so large that sampling error can be ignored."
    elif not options.sequential:
        text = "You look at the result once. To look repeatedly as rows arrive, {fix}."
        yield "one_look", Message(text, code="one_look", fix=give("sequential", True))


def warnings_of(data: ComparisonData) -> list[str]:
    """Warn of logs that do not look randomised as declared, or do not look alike."""
    partition, names = data.partition, [dataset.name for dataset in data.datasets]
    audited = (text for dataset in data.datasets for text in dataset.warnings)
    found = list(dict.fromkeys([*(each.text for each in data.suspects), *audited]))
    if len(data.logged) < 2:
        return found
    population = data.by_label.logs.population
    if any(dataset.design for dataset in data.datasets):
        population = np.array([each.rows(data.problem.shape).sum(axis=1) for each in data.datasets])
    if mismatch := partition.profile.mismatch or label_mismatch(data.problem, names, population):
        found.append(
            f"The datasets do not cover the same mix of contexts: where {mismatch.where}, "
            f"{mismatch.action!r} has {mismatch.share:.1%} of the rows, instead of about "
            f"{mismatch.expected:.1%}. If they also differ in what went unrecorded, the verdict "
            "may be wrong. Import them as one dataset, or use only one of them."
        )
    return found
