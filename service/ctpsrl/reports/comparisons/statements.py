"""A comparison's verdict in plain words."""

import math

from ctpsrl.reports.comparisons.records import Comparison, Difference

_MOST_EXTRA_DECIMALS = 4


def statement_of(found: Comparison, where: str) -> str:
    unbiased, at = found.without_bias, f"At {where}, " if where else ""
    if found.verdict != "open":
        sentence = f"{_beats(found, found)} {_by(found, found)}{_condition(found)}."
        rest = _yardsticks(found) if _turns_on_bias(found) else ""
    elif unbiased is None or unbiased.verdict == "open":
        sentence = f"the logs cannot tell {found.policy.name} from {found.against.name}"
        rest = f"The difference lies between {_span(found, 'and')}"
        if unbiased and (unbiased.lower, unbiased.upper) != (found.lower, found.upper):
            sentence += ", even with no hidden bias"
            rest += f", and with no bias between {_span(unbiased, 'and')}"
        sentence, rest = sentence + ".", rest + "."
    elif found.breakdown_gamma and not _assumes(found, "limited_bias"):
        sentence = (
            f"{_beats(found, unbiased)} unless something unrecorded made an action "
            f"{found.breakdown_gamma:g} times likelier to be given, in odds."
        )
        rest = f"{_yardsticks(found)} With no hidden bias it would win {_by(found, unbiased)}."
    else:
        sentence = (
            f"with as much hidden bias as {_limit(found)} allows, the logs cannot tell "
            f"{found.policy.name} from {found.against.name}: the difference lies between "
            f"{_span(found, 'and')}."
        )
        up_to = f"up to gamma {found.breakdown_gamma:g}" if found.breakdown_gamma else "with none"
        rest = f"{_capital(_beats(found, unbiased))} {up_to}. {_yardsticks(found)}"
    return f"{_capital(at + sentence)} {rest.strip()}".strip()


def _capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def _beats(found: Comparison, difference: Difference) -> str:
    names = found.policy.name, found.against.name
    return " beats ".join(names if difference.verdict == "better" else reversed(names))


def _by(found: Comparison, difference: Difference) -> str:
    sizes = sorted((abs(difference.lower), abs(difference.upper)))
    low, high, best = figures(*sizes, abs(difference.estimate or 0))
    each = "a decision" if found.horizon == 1 else "an episode"
    less = " less" if found.goal == "min" else ""
    if low == high:
        return f"by {low}{less} {each}"
    about = "" if difference.estimate is None else f" (about {best})"
    return f"by {low} to {high}{less} {each}{about}"


def _span(difference: Difference, joint: str) -> str:
    return f" {joint} ".join(figures(difference.lower, difference.upper))


def figures(low: float, high: float, *more: float) -> list[str]:
    """With decimals enough to tell the ends apart, and the nearer one from 0."""
    width, nearer = (high - low) or abs(high) / 10 or 1, min(abs(low), abs(high))
    decimals = 1 - math.floor(math.log10(width))
    if nearer:
        needed = -math.floor(math.log10(nearer))
        decimals = min(max(decimals, needed), decimals + _MOST_EXTRA_DECIMALS)
    return [f"{figure:z,.{max(decimals, 0)}f}" for figure in (low, high, *more)]


def _limit(found: Comparison) -> str:
    return f"gamma {found.gamma:g}" if found.gamma else "the declared gamma"


def _turns_on_bias(found: Comparison) -> bool:
    unbiased = found.without_bias
    return bool(unbiased and unbiased.verdict == found.verdict and found.breakdown_gamma)


def _assumes(found: Comparison, code: str) -> bool:
    return any(each.code == code for each in found.assumptions)


def _condition(found: Comparison) -> str:
    within = f", if hidden bias is within {_limit(found)}"
    if found.gamma or _assumes(found, "limited_bias"):
        up_to = f". It wins up to gamma {found.breakdown_gamma:g}" if _turns_on_bias(found) else ""
        return within + up_to if found.without_bias else ""
    return "" if _assumes(found, "no_hidden_bias") else ", whatever went unrecorded"


def _yardsticks(found: Comparison) -> str:
    breakdown, sentences = found.breakdown_gamma or math.inf, []
    for strongest in found.recorded_gammas[:1]:
        doubt = ", so such a bias is quite possible" if strongest.gamma >= breakdown else ""
        sentences.append(
            f"The strongest recorded column, {strongest.column!r}, does {strongest.gamma:g}{doubt}."
        )
    for least in found.least_gammas:
        if least.gamma and least.gamma > breakdown:
            sentences.append(
                f"Do not rely on it: the {least.source} outcomes show a bias of at least "
                f"{least.gamma:g} in {least.dataset!r}."
            )
            break
    return " ".join(sentences)
