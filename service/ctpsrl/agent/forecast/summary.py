"""The response that reports a forecast."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ctpsrl.agent.forecast.launches import MAX_DAYS, SECONDS_PER_DAY, Result
from ctpsrl.agent.forecast.situation import Situation
from ctpsrl.domain.problem import Goal
from ctpsrl.reports.comparisons.records import Assumption

_COVERAGE = 0.8
_LEVELS = (1 - _COVERAGE) / 2, 0.5, (1 + _COVERAGE) / 2
# Repeat units are mentioned if they add this share to the variance.
_NOTABLE_EXCESS = 0.1


@dataclass(frozen=True)
class ForecastRange:
    """The 10th, 50th and 90th percentiles over the simulated launches."""

    lower: float
    median: float
    upper: float


@dataclass(frozen=True)
class ForecastDays:
    """The same percentiles of a number of days. Null means more than `max_days`, or never."""

    lower: int | None
    median: int | None
    upper: int | None


@dataclass(frozen=True)
class VerdictChances:
    """The probability of each first verdict. `open` means none within `max_days`."""

    better: float
    worse: float
    open: float


@dataclass(frozen=True)
class Forecast:
    """What a launch is likely to show and to cost, from now on.

    `days` is the time until the lift first has a verdict, if it is read once a day. The other
    ranges cover the agent's episodes until that day. If no verdict comes, or there is one already,
    they cover `max_days`. `lift` is the true lift per episode, in the reward's own sign. `gain` is
    the total by which the agent beats the baseline, and `cost` the total by which the best actions
    would have beaten the agent. The gain has the cost taken off already. All three are net of the
    actions' costs. The wording of `statement` and `warnings` may change between releases.
    """

    statement: str
    days: ForecastDays
    chances: VerdictChances
    lift: ForecastRange
    gain: ForecastRange
    cost: ForecastRange
    traffic: float
    per_day: float
    baseline: str
    max_days: int
    confidence: float
    goal: Goal
    launches: int
    assumptions: list[Assumption]
    warnings: list[str]


def _range(values: Sequence[float]) -> ForecastRange:
    # Weibull's positions give a further launch the stated chance to fall between the ends.
    return ForecastRange(*np.quantile(values, _LEVELS, method="weibull").tolist())


def summarise(situation: Situation, results: Sequence[Result], repeats: float) -> Forecast:
    """Summarise the launches. Repeat units added the share `repeats` to the recent variance."""
    found = _range([min(each.day, 2 * MAX_DAYS) for each in results])
    ends = math.floor(found.lower), round(found.median), math.ceil(found.upper)
    days = ForecastDays(*(end if end <= MAX_DAYS else None for end in ends))
    verdicts = [each.verdict for each in results]
    chances = VerdictChances(
        *(verdicts.count(each) / len(results) for each in ("better", "worse", "open"))
    )
    sign = situation.problem.shape.sign
    gain, cost = _range([r.gain for r in results]), _range([max(r.cost, 0.0) for r in results])
    return Forecast(
        f"{_about_verdict(situation, days, chances)} {_about_totals(situation, days, gain, cost)}",
        days,
        chances,
        _range([sign * each.gain / max(each.episodes, 1) for each in results]),
        gain,
        cost,
        situation.traffic,
        situation.per_day,
        situation.baseline.description,
        MAX_DAYS,
        _COVERAGE,
        situation.problem.goal,
        len(results),
        list(_assumptions(situation, repeats)),
        list(_warnings(situation)),
    )


def amount(value: float) -> str:
    """Round to two significant digits, since a forecast has no more."""
    decimals = 1 - math.floor(math.log10(abs(value))) if value else 0
    return f"{round(value, decimals):z,.{min(max(decimals, 0), 6)}f}"


def _chance(share: float) -> str:
    """Round a simulated share to 5%, and never claim certainty."""
    if 0.05 <= share <= 0.95:
        return f"about {round(20 * share) / 20:.0%}"
    return "over 95%" if share > 0.5 else "under 5%"


def _about_verdict(situation: Situation, days: ForecastDays, chances: VerdictChances) -> str:
    if days.upper == 0:
        verdict = "better" if chances.better else "worse"
        return f"The lift already has the verdict that the agent is {verdict}."
    if situation.traffic == 1:
        return "With all the traffic, no episode gets the baseline, so no verdict will come."
    per_day = f"{situation.per_day:,.0f}" if situation.per_day >= 10 else f"{situation.per_day:.2g}"
    terms = f"With {100 * situation.traffic:.3g}% of {per_day} episodes a day"
    if days.median is None:
        remedy = " Half of the traffic would give one soonest." * (
            abs(situation.traffic - 0.5) > 0.2
        )
        return (
            f"{terms}, a verdict is unlikely within {MAX_DAYS} days: its chance is "
            f"{_chance(1 - chances.open)}.{remedy}"
        )
    when = f"in about {days.median} {'day' if days.median == 1 else 'days'}"
    if days.lower != days.upper:
        when += f" ({_COVERAGE:.0%} range: {days.lower} to {days.upper or f'over {MAX_DAYS}'})"
    return (
        f"{terms}, expect a verdict {when}. The chance that it finds the agent better than "
        f"{situation.baseline.description} is {_chance(chances.better)}, and worse, "
        f"{_chance(chances.worse)}."
    )


def _about_totals(
    situation: Situation, days: ForecastDays, gain: ForecastRange, cost: ForecastRange
) -> str:
    period = "Until then" if days.upper else f"Until the verdict or day {MAX_DAYS}"
    if days.upper == 0 or days.lower is None:
        period = f"In the next {MAX_DAYS} days"
    is_safe, net = (
        situation.agent.settings.mode == "safe",
        ", net of costs," * bool(situation.problem.costs),
    )
    cause = (
        "Safe mode does not explore, and loses"
        if is_safe
        else "That is after exploring, which loses"
    )
    return (
        f"{period}, the agent's total gain{net} should be {amount(gain.lower)} to "
        f"{amount(gain.upper)}. {cause} {amount(cost.lower)} to {amount(cost.upper)} against "
        "the best actions."
    )


def _assumptions(situation: Situation, repeats: float) -> Iterator[Assumption]:
    settings = situation.agent.settings
    yield Assumption("baseline", f"The baseline is {situation.baseline.description}.")
    yield Assumption(
        "nothing_changes",
        "Requests and rewards stay as in the logs and the recent decisions, the settings stay as "
        "they are, and the lift is read once a day.",
    )
    yield Assumption(
        "typical_effects",
        "Where no randomised log or live outcome measures an action, its effect is of a typical "
        "size: most likely a change of the odds or the amount by a few tens of percent.",
    )
    if any(each.confounded for each in situation.datasets):
        yield Assumption(
            "partly_confounded",
            "The differences between actions in a confounded log may be real, or due to who got "
            "which action. Each simulated world believes them to a different degree.",
        )
    if window := settings.reward_window:
        text = (
            f"Each outcome counts after the reward window of {window / SECONDS_PER_DAY:.3g} days."
        )
        yield Assumption("outcomes_at_deadline", text)
    else:
        text = "Every outcome is reported at once. Add any delay to the days."
        yield Assumption("outcomes_at_once", text)
    if settings.guardrails and settings.halt_on_harm:
        yield Assumption("no_guardrail_halts", "No guardrail halts the launch.")
    if repeats > _NOTABLE_EXCESS:
        yield Assumption(
            "repeat_units",
            f"Repeat units multiply the variance by {1 + repeats:.2g}, as in the recent decisions, "
            "or by more if the same units keep returning.",
        )
    else:
        yield Assumption("few_repeats", "Few episodes share a unit. Repeat units delay a verdict.")


def _warnings(situation: Situation) -> Iterator[str]:
    if situation.lacks_outcomes:
        yield (
            "Many recent decisions have no outcome, and the lift has no verdict while that lasts. "
            "Report zeros too, or set `reward_window` and `default_reward`."
        )
    if situation.is_halted:
        yield "The agent is halted. The forecast is for what happens if you resume it."
