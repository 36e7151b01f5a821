"""State a comparison's verdict in plain sentences."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ctpsrl.reports.comparisons.records import Comparison, Difference

MAX_LISTED = 3
_MAX_EXTRA_DECIMALS = 4
_READS_AS_WORDS = re.compile(r"\w+( \w+)*")
_READS_AS_A_NAME = re.compile(r"[A-Z]([\w -]*\w)?")


def as_name(label: str) -> str:
    """Quote a label for a sentence, unless its capital letter already marks it as a name."""
    return label if _READS_AS_A_NAME.fullmatch(label) else repr(label)


def listed(names: Sequence[str], joint: str = "and", quote: Callable[[str], str] = repr) -> str:
    """Join the first few names, as in "'a', 'b', 'c' and 2 more"."""
    shown = [quote(name) for name in names[:MAX_LISTED]]
    if len(names) > MAX_LISTED:
        shown.append(f"{len(names) - MAX_LISTED:,} more")
    return f" {joint} ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def figures(low: float, high: float, *more: float) -> list[str]:
    """Format numbers with enough decimals to tell `low`, `high` and 0 apart."""
    width, nearer = (high - low) or abs(high) / 10 or 1, min(abs(low), abs(high))
    decimals = 1 - math.floor(math.log10(width))
    if nearer:
        needed = -math.floor(math.log10(nearer))
        decimals = min(max(decimals, needed), decimals + _MAX_EXTRA_DECIMALS)
    return [f"{figure:z,.{max(decimals, 0)}f}" for figure in (low, high, *more)]


@dataclass(frozen=True)
class Statement:
    """The sentences for a `result`.

    `names` are those of the two policies, and `where` lists the observations if the question was
    about only some. `columns` has the user's name for each field of the logs, where it is known.
    If the reward is 0 or 1, its mean `is_rate`, and differences are given in percentage points.
    """

    result: Comparison
    names: tuple[str, str]
    where: str
    columns: Mapping[str, str]
    is_rate: bool

    def __str__(self) -> str:
        sentences = list(self._sentences())
        sentences[0] = f"at {self.where}, " * bool(self.where) + sentences[0]
        return " ".join(f"{each[0].upper()}{each[1:]}." for each in sentences)

    def _sentences(self) -> Iterator[str]:
        result, unbiased = self.result, self.result.without_bias
        breakdown, limit = result.breakdown_gamma, self._bias_limit()
        cannot_tell = "the logs cannot tell whether {} or {} is better".format(*self.names)
        if result.verdict != "open":
            regardless = "" if self._assumes("no_hidden_bias") else ", whatever went unrecorded"
            yield self._effect(result) + (f", if {limit}" if limit else regardless)
            if unbiased and unbiased.verdict == result.verdict and breakdown:
                if limit and breakdown > 1:
                    yield f"the verdict holds up to a gamma of {breakdown:g}"
                yield from self._benchmarks(breakdown)
        elif unbiased is None or unbiased.verdict == "open":
            if unbiased and (unbiased.lower, unbiased.upper) != (result.lower, result.upper):
                yield f"{cannot_tell}, even with no hidden bias"
                yield self._range(result)
                yield f"with no hidden bias, it lies between {self._ends(unbiased)}"
            else:
                yield from (cannot_tell, self._range(result))
        elif breakdown and breakdown > 1 and not limit:
            winner, loser = self._ranked(unbiased)
            yield (
                f"{winner} beats {loser}, unless something unrecorded changed the odds of an "
                f"action by more than a factor of {breakdown:g}"
            )
            yield from self._benchmarks(breakdown)
            yield f"with no hidden bias, {self._effect(unbiased)}"
        else:
            yield f"{cannot_tell}, {f'if {limit}' if limit else 'because of possible hidden bias'}"
            yield self._range(result)
            yield f"with no hidden bias, {self._effect(unbiased)}"
            if breakdown == 1:
                yield "the slightest hidden bias would overturn that verdict"
            elif breakdown:
                yield f"that verdict holds up to a gamma of {breakdown:g}"
            yield from self._benchmarks(breakdown or math.inf)

    def _assumes(self, code: str) -> bool:
        return any(each.code == code for each in self.result.assumptions)

    def _bias_limit(self) -> str:
        """Describe the limit on the confounded datasets' bias, or return "" if there is none."""
        gamma = self.result.gamma
        if not self.result.without_bias or gamma == math.inf:
            return ""
        if gamma == 1:
            return "there is no hidden bias"
        if gamma:
            return f"hidden bias is limited to a gamma of {gamma:g}"
        return "hidden bias is limited to the declared gamma" * self._assumes("limited_bias")

    def _ranked(self, difference: Difference) -> tuple[str, str]:
        return self.names if difference.verdict == "better" else self.names[::-1]

    def _quantity(self) -> str:
        column = self.columns.get("reward", "reward")
        name = column if _READS_AS_WORDS.fullmatch(column) else repr(column)
        if self.result.horizon > 1:
            return f"the total {name} per episode"
        return f"the {name} rate" if self.is_rate else f"the mean {name}"

    def _figures(self, *numbers: float) -> list[str]:
        return figures(*(number * (100 if self.is_rate else 1) for number in numbers))

    def _level(self) -> str:
        confidence = self.result.confidence
        return f"{100 * confidence:.10g}% interval" if confidence else "ignoring sampling error"

    def _effect(self, difference: Difference) -> str:
        winner, loser = self._ranked(difference)
        sizes = sorted((abs(difference.lower), abs(difference.upper)))
        low, high, estimate = self._figures(*sizes, abs(difference.estimate or 0))
        is_gain = self.result.goal == "max"
        verb, than = ("raises", "over") if is_gain else ("lowers", "compared with")
        size, note = low if low == high else f"{low} to {high}", self._level()
        if difference.estimate is not None and low != high:
            size, note = estimate, f"{note}: {size}"
        size += " points" * self.is_rate
        return f"{winner} {verb} {self._quantity()} by {size} {than} {loser} ({note})"

    def _range(self, difference: Difference) -> str:
        quantity, level = self._quantity(), self._level()
        return f"the difference in {quantity} lies between {self._ends(difference)} ({level})"

    def _ends(self, difference: Difference) -> str:
        ends = self._figures(difference.lower, difference.upper)
        return " and ".join(ends) + " points" * self.is_rate

    def _benchmarks(self, breakdown: float) -> Iterator[str]:
        """Compare the breakdown point with the biases that are known to exist."""
        for strongest in self.result.recorded_gammas[:1]:
            column = self.columns.get(strongest.column, strongest.column)
            column = "the observation" if column == "observation" else as_name(column)
            doubt = ", so such a bias is quite possible" * (strongest.gamma >= breakdown)
            yield (
                f"for comparison, {column} changes the odds of an action by a factor of "
                f"{strongest.gamma:g}{doubt}"
            )
        stronger = [each for each in self.result.least_gammas if (each.gamma or 0) > breakdown]
        for least in stronger[:1]:
            yield (
                f"do not rely on this verdict: the {least.source} outcomes show a gamma of at "
                f"least {least.gamma:g} in {least.dataset!r}"
            )
