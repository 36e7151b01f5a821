"""The sentences that describe a stored policy and its rules."""

from collections.abc import Iterator, Sequence

from ctpsrl.reports.comparisons.data import ComparisonData
from ctpsrl.reports.comparisons.statements import as_name, as_sentence, figures, listed, mean_of
from ctpsrl.reports.targeting.records import Gains, PolicyRule, RuleValue, TargetingVerdict
from ctpsrl_client.display.naming import net_of_costs
from ctpsrl_client.display.scales import gamma_figure, percent
from ctpsrl_client.messages import join


def share_figure(share: float) -> str:
    return f"{share:.1%}" if 0.001 <= share < 0.095 else percent(share)


class Wording:
    """`assumes_no_bias` says that the expected rewards take a confounded log at face value."""

    def __init__(self, data: ComparisonData, gamma: float | None, assumes_no_bias: bool) -> None:
        self._data, self._gamma, self._assumes_no_bias = data, gamma, assumes_no_bias
        self._is_rate = data.is_rate

    def action(self, label: str) -> str:
        return self._data.naming.action(label, as_name)

    def actions(self, labels: Sequence[str], joint: str = "or") -> str:
        return listed(labels, joint, self.action)

    @property
    def quantity(self) -> str:
        net = net_of_costs(self._data.problem.goal, self._data.problem.costs)
        return mean_of(self._data.naming.column("reward"), net, self._is_rate)

    @property
    def _if_unbiased(self) -> str:
        return "with no hidden bias, " * self._assumes_no_bias

    def rule(self, rule: PolicyRule, is_first: bool) -> str:
        choice = "decide as today" if rule.action is None else f"choose {self.action(rule.action)}"
        who = f"where {rule.when}" if rule.when else "for everyone" + " else" * (not is_first)
        opening = f"{who}, {choice} ({share_figure(rule.share)} of all cases)"
        if rule.lottery_share is not None:
            lot = f"{choice} for a random {share_figure(rule.lottery_share)}"
            among = f"{who}, {lot} of them, who are {share_figure(rule.share)} of all cases"
            opening = among if rule.when or not is_first else f"{lot} of the cases"
        return _sentences([opening, *self._about_values(rule.values)])

    def _about_values(self, values: Sequence[RuleValue]) -> Iterator[str]:
        if not values:
            return
        own, others = values[0], [each for each in values[1:] if each.estimate is not None]
        numbers = own.lower, own.upper, *(each.estimate or 0 for each in (own, *others))
        scale, unit = (100, "%") if self._is_rate else (1, "")
        low, high, first, *rest = (x + unit for x in figures(*(scale * x for x in numbers)))
        if own.estimate is None:
            yield f"{self._if_unbiased}{self.quantity} lies between {low} and {high}"
            return
        rivals = [
            f"{x} with {self.action(each.action)}" for x, each in zip(rest, others, strict=True)
        ]
        against = f", against {listed(rivals, quote=str)}" * bool(rivals)
        yield f"{self._if_unbiased}{self.quantity} is {first} ({low} to {high}){against}"
        if tied := [each.action for each in others if each.verdict == "open"]:
            yield f"the logs cannot tell {self.action(own.action)} from {self.actions(tied)} here"

    def curve(self, treated: Sequence[str]) -> str:
        if self._gamma:
            what = f"overruling today's decisions, if hidden bias is within {self._bias}"
        else:
            what = f"giving {self.actions(treated)} to a share of the cases, compared with nobody"
        condition = "" if self._gamma else self._if_unbiased
        order = "the cases with the highest predicted gain come first"
        return _sentences([f"{condition}the change in {self.quantity} from {what}", order])

    @property
    def _bias(self) -> str:
        return f"a gamma of {gamma_figure(self._gamma or 1)}"

    def policy(
        self, shares: dict[str, float], unchanged: float, gains: Gains, verdict: TargetingVerdict
    ) -> str:
        if unchanged == 1:
            return _sentences(
                [
                    f"no change can be shown to gain under hidden bias of up to {self._bias}",
                    "the policy leaves every decision as it is today",
                ]
            )
        best = gains.against_random or gains.against_best_action
        if self._gamma or not best:
            return join(
                " ", [_sentences([self._shares(shares, unchanged)]), gains.against_logs.statement]
            )
        advice, chosen = self._advice(verdict, best.name, gains), self._shares(shares, unchanged)
        logs = gains.against_logs
        if not gains.of_recommended:
            single = [gains.against_best_action] * bool(gains.against_random)
            told = (each.statement for each in (best, *single, logs) if each)
            return join(" ", [_sentences([advice, chosen]), *told])
        parts = [_sentences([advice]), gains.of_recommended.statement, _sentences([chosen])]
        if not best.lower == best.upper == 0:
            has_verdict = (logs.without_bias or logs).verdict != "open"
            parts += [best.statement, *[logs.statement] * has_verdict]
        return join(" ", parts)

    def _shares(self, shares: dict[str, float], unchanged: float) -> str:
        given = sorted((each for each in shares if shares[each]), key=lambda each: -shares[each])
        if len(given) == 1 and not unchanged:
            return f"the policy chooses {self.action(given[0])} for everyone"
        parts = [f"{self.action(each)} for {share_figure(shares[each])}" for each in given]
        parts[0] += " of the cases"
        rest = f", and leaves {share_figure(unchanged)} to be decided as today" * bool(unchanged)
        return f"the policy chooses {listed(parts, quote=str)}{rest}"

    def _advice(self, verdict: TargetingVerdict, best: str, gains: Gains) -> str:
        if verdict == "helps":
            return "targeting helps"
        if verdict == "helps_without_bias":
            return "targeting helps if there is no hidden bias"
        condition = ", if there is no hidden bias" * self._assumes_no_bias
        if not gains.of_recommended:
            return (
                f"the policy beats {best}{condition}, but is not shown to beat every other policy "
                "that ignores the features"
            )
        return (
            f"the logs do not show that targeting helps, so the recommendation is {best}{condition}"
        )


def _sentences(texts: Sequence[str]) -> str:
    return " ".join(map(as_sentence, texts))
