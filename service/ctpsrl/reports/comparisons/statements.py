"""State a comparison's verdict in plain sentences."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from functools import cached_property

from ctpsrl.inference.episodes.markov import Violation
from ctpsrl.reports.comparisons.records import Comparison, Gain, Overlap
from ctpsrl_client.display.naming import Naming, net_of_costs
from ctpsrl_client.display.scales import gamma_figure, percent
from ctpsrl_client.messages import Message, Option, join

MAX_LISTED = 3
_MAX_EXTRA_DECIMALS = 4
# These put the verdict in doubt, which a reader who stops after it must not miss.
_LEADING_CAUSES = ("conflict", "unread_time", "unlinked_steps")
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


def mean_of(reward: str, net: str, is_rate: bool) -> str:
    """Name the mean of a single decision's `reward`, followed by the words for costs in `net`."""
    if is_rate:
        return f"the {reward}" + " rate" * (not reward.endswith("rate"))
    return f"the mean {reward}{net}"


def about_violation(violation: Violation) -> str:
    """Return a clause that says what the logs show against the Markov assumption."""
    dataset, predictor, outcome = violation
    return f"earlier steps matter: in {dataset!r}, {predictor} helps to predict {outcome}"


def figures(low: float, high: float, *more: float) -> list[str]:
    """Format numbers with enough decimals to tell `low`, `high` and 0 apart."""
    width, nearer = (high - low) or abs(high) / 10 or 1, min(abs(low), abs(high))
    decimals = 1 - math.floor(math.log10(width))
    if nearer:
        needed = -math.floor(math.log10(nearer))
        decimals = min(max(decimals, needed), decimals + _MAX_EXTRA_DECIMALS)
    return [f"{figure:z,.{max(decimals, 0)}f}" for figure in (low, high, *more)]


@dataclass(frozen=True)
class _Answer:
    """The difference as it was `asked` for, with its sensitivity analysis."""

    asked: Gain
    unbiased: Gain | None
    breakdown: float | None
    is_of_overlap: bool = False

    @property
    def strength(self) -> tuple[bool, bool]:
        """Whether there is a verdict, and whether there is one at least without hidden bias."""
        has_verdict = self.asked.verdict != "open"
        return has_verdict, has_verdict or (self.unbiased or self.asked).verdict != "open"


def _leading_answer(result: Comparison) -> _Answer:
    """Return the answer over all cases, unless the one among the cases with overlap says more."""
    whole, overlap = _Answer(result, result.without_bias, result.breakdown_gamma), result.overlap
    if not overlap or not overlap.difference:
        return whole
    part = _Answer(overlap.difference, overlap.without_bias, overlap.breakdown_gamma, True)
    return part if part.strength > whole.strength else whole


def strength_of(result: Comparison) -> tuple[bool, bool]:
    """Return whether the statement has a verdict, and whether it has one without hidden bias."""
    return _leading_answer(result).strength


@dataclass(frozen=True)
class Statement:
    """The sentences for a `result`.

    `names` are those of the two policies, and `where` lists the observations if the question was
    about only some. `columns` has the user's name for each field of the logs, where it is known.
    If the reward is 0 or 1 and there are no costs, its mean `is_rate`, and differences are given in
    percentage points.
    """

    result: Comparison
    names: tuple[str, str]
    where: str
    columns: Mapping[str, str]
    is_rate: bool

    def __str__(self) -> str:
        verdict, *figures = self._verdict()
        causes = self.result.causes
        parts = (
            [each.text for each in causes if each.code in _LEADING_CAUSES],
            map(as_sentence, [self._scope() + verdict, *self._refutation(), *figures]),
            map(as_sentence, self._cases_without_overlap()),
            [] if any(self._answer.strength) else treated_hint(self.result),
            [each.text for each in causes if each.code not in _LEADING_CAUSES],
            map(as_sentence, [*self._adjustment(), *self._yardstick()]),
        )
        return join(" ", (sentence for part in parts for sentence in part))

    def brief(self) -> str:
        """Return the verdict with its main figure, and whatever puts it in doubt."""
        verdict, *figures = self._verdict()
        doubts = [each.text for each in self.result.causes if each.code in _LEADING_CAUSES]
        shown = [each for each in figures[:1] if not each.startswith("that is a relative")]
        parts = self._scope() + verdict, *self._refutation(), *shown, *self._cases_without_overlap()
        return join(" ", [*doubts, *map(as_sentence, parts)])

    @cached_property
    def _answer(self) -> _Answer:
        return _leading_answer(self.result)

    @cached_property
    def _naming(self) -> Naming:
        return Naming(self.columns)

    @property
    def _partial_overlap(self) -> Overlap | None:
        overlap = self.result.overlap
        return overlap if overlap and overlap.share < 1 else None

    @property
    def _is_among_overlap(self) -> bool:
        return self._answer.is_of_overlap or self.result.among == "overlap"

    def _scope(self) -> str:
        """Say which cases the verdict is about, unless that is all of them."""
        among, overlap, cases = self.result.among, self._partial_overlap, ""
        if isinstance(among, dict):
            cases = f"the cases that got {self._naming.action(among['action'], as_name)}"
        if overlap and self._is_among_overlap:
            share, tried = percent(overlap.share), "where both options were tried"
            cases = (
                f"{cases}, in the {share} of them {tried}"
                if cases
                else f"the {share} of cases {tried}"
            )
        return f"at {self.where}, " * bool(self.where) + f"among {cases}, " * bool(cases)

    def _verdict(self) -> Iterator[str]:
        """Yield the sentence with the verdict, and then those with the figures behind it."""
        asked, unbiased = self._answer.asked, self._answer.unbiased
        breakdown, limit = self._answer.breakdown, self._bias_limit()
        on = f" on {self._naming.column('reward')}" if self.result.metric else ""
        cannot_tell = "the logs cannot tell whether {} or {} is better".format(*self.names) + on
        if asked.verdict != "open":
            regardless = "" if self._assumes("no_hidden_bias") else ", whatever went unrecorded"
            yield self._effect(asked) + (f", if {limit}" if limit else regardless)
            yield from self._relative_gain(asked)
            if limit and (holds_to := self._breakdown_of_verdict or 1) > 1:
                yield f"the verdict holds up to a gamma of {gamma_figure(holds_to)}"
        elif unbiased is None or unbiased.verdict == "open":
            if unbiased and (unbiased.lower, unbiased.upper) != (asked.lower, asked.upper):
                yield f"{cannot_tell}, even with no hidden bias"
                yield self._range(asked)
                yield f"with no hidden bias, it lies between {self._ends(unbiased)}"
                yield from self._estimate(unbiased)
            else:
                yield from (cannot_tell, self._range(asked), *self._estimate(asked))
        elif breakdown and self.result.horizon > 1 and not limit:
            # A bias compounds over the steps, so a verdict that ignores it must not come first.
            yield f"{cannot_tell}, because of possible hidden bias"
            yield self._range(asked)
            yield f"if there were no hidden bias, {self._effect(unbiased, is_supposed=True)}"
            factor = f"by more than a factor of {gamma_figure(breakdown)} at each step"
            yield (
                "that no longer follows if something unrecorded changed the odds of an action "
                f"{factor if breakdown > 1 else 'even slightly'}"
            )
        elif breakdown and breakdown > 1 and not limit:
            winner, loser = self._ranked(unbiased)
            yield (
                f"{winner} beats {loser}{on}, unless something unrecorded changed the odds of "
                f"an action by more than a factor of {gamma_figure(breakdown)}"
            )
            yield from self._unbiased_effect(unbiased)
        else:
            yield f"{cannot_tell}, {f'if {limit}' if limit else 'because of possible hidden bias'}"
            yield self._range(asked)
            yield from self._unbiased_effect(unbiased)
            if breakdown == 1:
                yield "the slightest hidden bias would overturn that verdict"
            elif breakdown:
                yield f"that verdict holds up to a gamma of {gamma_figure(breakdown)}"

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
            return f"hidden bias is limited to a gamma of {gamma_figure(gamma)}"
        return "hidden bias is limited to the declared gamma" * self._assumes("limited_bias")

    def _ranked(self, difference: Gain) -> tuple[str, str]:
        """Name the winner, as the subject of a sentence, and the loser."""
        winner, loser = self.names if difference.verdict == "better" else self.names[::-1]
        # A column's name must keep its case, so it cannot begin a sentence.
        is_a_setting = winner.startswith(f"{self._naming.column('action')} = ")
        return "choosing " * is_a_setting + winner, loser

    def _quantity(self) -> str:
        name, net = self._naming.column("reward"), net_of_costs(self.result.goal, self.result.costs)
        if self.result.horizon > 1:
            return f"the total {name} per episode{net}"
        return mean_of(name, net, self.is_rate)

    def _figures(self, *numbers: float) -> list[str]:
        return figures(*(number * (100 if self.is_rate else 1) for number in numbers))

    def _level(self) -> str:
        confidence = self.result.confidence
        return f"{100 * confidence:.10g}% interval" if confidence else "ignoring sampling error"

    def _effect(self, difference: Gain, is_supposed: bool = False) -> str:
        winner, loser = self._ranked(difference)
        sizes = sorted((abs(difference.lower), abs(difference.upper)))
        low, high, estimate = self._figures(*sizes, abs(difference.estimate or 0))
        is_gain = self.result.goal == "max"
        verb, than = ("raise", "over") if is_gain else ("lower", "compared with")
        verb = f"would {verb}" if is_supposed else f"{verb}s"
        size, note = low if low == high else f"{low} to {high}", self._level()
        if difference.estimate is not None and low != high:
            size, note = estimate, f"{note}: {size}"
        size += (" point" if size == "1" else " points") * self.is_rate
        return f"{winner} {verb} {self._quantity()} by {size} {than} {loser} ({note})"

    def _unbiased_effect(self, unbiased: Gain) -> Iterator[str]:
        yield f"with no hidden bias, {self._effect(unbiased)}"
        yield from self._relative_gain(unbiased)

    def _range(self, difference: Gain) -> str:
        quantity, level = self._quantity(), self._level()
        return f"the difference in {quantity} lies between {self._ends(difference)} ({level})"

    def _ends(self, difference: Gain) -> str:
        ends = self._figures(difference.lower, difference.upper)
        return " and ".join(ends) + " points" * self.is_rate

    def _estimate(self, difference: Gain) -> Iterator[str]:
        """Give the estimate of a difference that has no verdict."""
        if difference.estimate is None or difference.lower == difference.upper:
            return
        size = self._figures(difference.lower, difference.upper, difference.estimate)[-1]
        in_percent = ""
        if (relative := difference.relative) and relative.estimate is not None:
            in_percent = f", or {_percentages(relative.lower, relative.upper, relative.estimate)}"
        yield f"the estimate is {size}{' points' * self.is_rate}{in_percent}"

    def _relative_gain(self, difference: Gain) -> Iterator[str]:
        """Give the winner's gain in percent of the loser's mean."""
        if not (relative := difference.relative):
            return
        changes = [each for each in astuple(relative) if each is not None]
        if difference.verdict == "worse":
            if relative.lower <= -100:
                return
            # The base is now the policy's own mean: if a / b = 1 + r, then b / a = 1 / (1 + r).
            changes = [-100 * each / (100 + each) for each in changes]
        noun, sign = ("gain", 1) if self.result.goal == "max" else ("fall", -1)
        yield f"that is a relative {noun} of {_percentages(*(sign * each for each in changes))}"

    def _cases_without_overlap(self) -> Iterator[str]:
        if not (overlap := self._partial_overlap):
            return
        rest, untried = percent(1 - overlap.share), _untried(overlap, self._naming)
        if self._answer.is_of_overlap:
            yield f"in the other {rest}{untried}, so the overall answer is open"
        elif self._is_among_overlap:
            yield f"in the other {rest}{untried}, and those cases are left out"
        else:
            yield f"in {rest} of the cases{untried}, so any outcome is possible there"
            # Without a verdict anywhere, the narrower interval is still the more useful one.
            if not any(self._answer.strength) and overlap.difference:
                condition = ", with no hidden bias" * bool(overlap.without_bias)
                ends = self._ends(overlap.without_bias or overlap.difference)
                yield f"among the other cases{condition}, the difference lies between {ends}"

    def _column(self, name: str) -> str:
        is_a_field = name in ("observation", "time") and name not in self.columns
        return f"the {name}" if is_a_field else self._naming.column(name)

    def _adjustment(self) -> Iterator[str]:
        """Name the columns that were held equal, those that differed most first."""
        sizes = {each.feature: abs(each.before) for each in self.result.balance}
        ranked = sorted(self.result.adjusted_for, key=lambda name: -sizes.get(name, 0))
        names = [self._column(name) for name in ranked]
        if len(names) > MAX_LISTED:
            names[MAX_LISTED - 1 :] = [f"{len(names) - MAX_LISTED + 1:,} other columns"]
        if names:
            yield f"the figures allow for {listed(names, quote=str)}"

    @property
    def _breakdown_of_verdict(self) -> float | None:
        """The breakdown point, if the statement has a verdict that hidden bias could overturn."""
        asked, unbiased = self._answer.asked, self._answer.unbiased
        is_stated = unbiased and asked.verdict in ("open", unbiased.verdict)
        return self._answer.breakdown if is_stated else None

    def _refutation(self) -> Iterator[str]:
        breakdown = self._breakdown_of_verdict or math.inf
        stronger = [each for each in self.result.least_gammas if (each.gamma or 0) > breakdown]
        for least in stronger[:1]:
            which = "this verdict"
            if self._answer.asked.verdict == "open" and (self._bias_limit() or breakdown == 1):
                which = "the figures with no hidden bias"
            yield (
                f"do not rely on {which}: the {least.source} outcomes show a gamma of at least "
                f"{gamma_figure(least.gamma or 1)} in {least.dataset!r}"
            )

    def _yardstick(self) -> Iterator[str]:
        """Compare the breakdown point with the strongest recorded column."""
        if not (breakdown := self._breakdown_of_verdict):
            return
        if not self.result.recorded_gammas:
            if any(each.code == "history_matters" for each in self.result.causes):
                yield (
                    "the recorded columns are no guide to the hidden bias: if whoever chose the "
                    "actions could see a lasting trait, it may well overturn the verdict"
                )
            return
        strongest = self.result.recorded_gammas[0]
        yield (
            f"as a yardstick for hidden bias, {self._column(strongest.column)} changes the odds of "
            f"an action by a factor of {gamma_figure(strongest.gamma)}"
        )
        hidden = "something unrecorded could be stronger"
        if strongest.gamma >= breakdown:
            hidden = "something unrecorded of that strength could overturn the verdict"
        is_adjusted = strongest.column in ("observation", *self.result.adjusted_for)
        yield "that column is already allowed for, but " * is_adjusted + hidden


def _untried(overlap: Overlap, naming: Naming) -> str:
    names = listed([naming.action(each, as_name) for each in overlap.lacking], "or", str)
    who = f" (mostly where {overlap.others})" if overlap.others else ""
    return f"{who}, {names or 'an option'} was almost never tried"


def lack_of_overlap(result: Comparison) -> list[str]:
    """Say where an action was not tried, in sentences that can stand without the statement."""
    if not (overlap := result.overlap) or overlap.share == 1:
        return []
    untried = _untried(overlap, Naming(result.columns))
    return [f"In {percent(1 - overlap.share)} of the cases{untried}.", *treated_hint(result)]


def treated_hint(result: Comparison) -> list[str]:
    """Point to the effect on the treated, if one action was given only to some kinds of case."""
    overlap = result.overlap
    if result.among != "all" or not overlap or not 0 < overlap.share < 1:
        return []
    if len(overlap.lacking) != 1 or not overlap.histogram:
        return []
    action = Naming(result.columns).action(overlap.lacking[0], as_name)
    text = "To ask only about the cases that got {action}, use {option} in a comparison."
    return [Message(text, action=action, option=Option("among"))]


def as_sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


def _percentages(one_end: float, other_end: float, estimate: float | None = None) -> str:
    lower, upper, middle = figures(min(one_end, other_end), max(one_end, other_end), estimate or 0)
    if lower == upper:
        return f"{lower}%"
    return f"{lower}% to {upper}%" if estimate is None else f"{middle}% ({lower}% to {upper}%)"
