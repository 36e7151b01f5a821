"""Choose what to show of a comparison's overlap and balance, and describe it in words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ctpsrl_client.display.charts import counted
from ctpsrl_client.display.comparison_view import cases_of
from ctpsrl_client.display.naming import Naming
from ctpsrl_client.display.scales import percent
from ctpsrl_client.types import Comparison, PropensityBin

# The customary limit on a standardised difference.
BALANCED = 0.1


@dataclass(frozen=True)
class Histogram:
    """The rows that got `action`, and the other rows, by their probability of getting it."""

    action: str
    bins: Sequence[PropensityBin]

    @property
    def sides(self) -> list[tuple[str, list[int]]]:
        """The name and the counts of each side."""
        taken, others = [each["taken"] for each in self.bins], [b["others"] for b in self.bins]
        return [
            (f"Got {self.action}: {counted(sum(taken), 'row')}", taken),
            (f"Got another action: {counted(sum(others), 'row')}", others),
        ]

    @property
    def edges(self) -> list[str]:
        edges = self.bins[0]["low"], *(each["high"] for each in self.bins)
        return [f"{100 * edge:.3g}%" for edge in edges]

    @property
    def axis_title(self) -> str:
        return f"Probability of getting {self.action}"

    def descriptions(self) -> list[str]:
        edges = self.edges
        return [
            f"{low} to {high}: {each['taken']:,} got it, and {each['others']:,} did not."
            for low, high, each in zip(edges, edges[1:], self.bins, strict=False)
        ]


@dataclass(frozen=True)
class Imbalance:
    """The size of a column's standardised difference, before and after weighting."""

    name: str
    before: float
    after: float

    @property
    def is_left(self) -> bool:
        return self.after > BALANCED


def overlap_summary(comparison: Comparison) -> str:
    if not (overlap := comparison["overlap"]):
        return ""
    cases = cases_of(comparison) if isinstance(comparison["among"], Mapping) else ""
    if overlap["share"] == 1:
        # Without a histogram or other columns, there is only one kind of case to speak of.
        is_telling = overlap["histogram"] or comparison["adjusted_for"]
        return f"Both options were tried in every kind of case{cases}." if is_telling else ""
    rest = f" The others are mostly where {overlap['others']}." if overlap["others"] else ""
    return f"Both options were tried in {percent(overlap['share'])} of the cases{cases}.{rest}"


def histogram_of(comparison: Comparison) -> Histogram | None:
    """Return the histogram, unless all cases had about the same probability."""
    overlap = comparison["overlap"]
    if not overlap or overlap["action"] is None:
        return None
    if sum(bool(each["taken"] or each["others"]) for each in overlap["histogram"]) < 2:
        return None
    return Histogram(Naming.of(comparison).action(overlap["action"]), overlap["histogram"])


def imbalances(comparison: Comparison) -> list[Imbalance]:
    """Return the columns that still differ, and then those that differed most."""
    found = []
    for each in comparison["balance"]:
        name = comparison["columns"].get(each["feature"], each["feature"])
        name += "" if each["value"] is None else f" = {each['value']}"
        found.append(Imbalance(name, abs(each["before"]), abs(each["after"])))
    return sorted(found, key=lambda each: (-each.after * each.is_left, -each.before))


def balance_summary(rows: Sequence[Imbalance]) -> str:
    before, after = sum(each.before > BALANCED for each in rows), sum(r.is_left for r in rows)
    if not before and not after:
        return f"The two options' rows are alike, to within {BALANCED:g} standard deviations."
    return (
        f"The two options' rows differ by more than {BALANCED:g} standard deviations in "
        f"{before or 'none'} of {counted(len(rows), 'column')} as logged, and in "
        f"{after or 'none'} after weighting."
    )
