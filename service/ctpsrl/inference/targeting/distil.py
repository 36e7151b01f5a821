"""Turn a model's predicted gains into a few rules.

The tree is fitted to the predictions instead of the scores. They have far less noise, so the
search can be thorough without overfitting, and it finds no rule where the model found no signal.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ctpsrl.inference.arrays import group_sums, ratio
from ctpsrl.inference.rows import Categories
from ctpsrl.inference.segments.rules import Among, Between
from ctpsrl.inference.targeting.cases import OBSERVATION, Cases, Clause, merged
from ctpsrl.inference.targeting.formulas import Formula, Tree
from ctpsrl.inference.targeting.inputs import Category, Number, Summary
from ctpsrl.inference.targeting.narrowing import SLACK, narrowed
from ctpsrl.inference.targeting.policy import Rule, Rules
from ctpsrl.inference.targeting.pricing import Market, Unreachable, draw_lots
from ctpsrl.inference.targeting.tree_search import TreeSearch
from ctpsrl.jit import Flags, Floats, Integers

_SEARCHED_CASES, _SEARCHED_COLUMNS, _SEARCHED_OPTIONS, _SETS_PER_OPTION = 5000, 8, 6, 16
# A split, or a lottery, must add this share of what the model gains by targeting. A lottery must
# also hand out this share of the limit.
_LEAST_WORTH = 0.02
_PRICES_TRIED = 5


@dataclass(frozen=True)
class Teacher:
    """A model's predictions for the logged `cases`, which are in random order.

    Attributes:
        formulas: The models of the gains.
        market: The predictions, with every option open to every case.
        actions: The action of each option. If one is None, the others must gain to be chosen.
        available: The options that exist at each observation.
        most: The limit on the mean usage.
    """

    cases: Cases
    inputs: Mapping[str, Summary]
    formulas: Sequence[Formula]
    market: Market
    actions: Sequence[str | None]
    available: Flags
    most: float

    @property
    def observations(self) -> Categories:
        column = self.cases.columns[OBSERVATION]
        assert isinstance(column, Categories)
        return column

    def open_market(self) -> Market:
        """Return the predictions with only the options that each case may be given."""
        return self.restricted(self.market, self.available[self.observations.codes])

    def restricted(self, market: Market, available: Flags) -> Market:
        if None in self.actions:
            available = available & ((market.gains > 0) | [a is None for a in self.actions])
        return replace(market, gains=np.where(available, market.gains, -np.inf))


class _Cells(NamedTuple):
    """A tree's leaves, divided by the available options, with the choices at the two prices."""

    tree: Tree | None
    of_case: Integers
    market: Market
    winners: Integers
    others: Integers
    room: float

    @property
    def lottery_gain(self) -> float:
        extra = (self.market.spending(self.winners) - self.market.spending(self.others)).sum()
        gain = self.market.gain(self.winners) - self.market.gain(self.others)
        return gain * min(self.room / extra, 1) if extra > 0 else 0.0

    def worth(self, penalty: float) -> float:
        splits = len(self.tree.leaves) - 1 if self.tree else 0
        return (
            self.market.gain(self.others) + max(self.lottery_gain - penalty, 0) - penalty * splits
        )


def distil(teacher: Teacher, depth: int) -> tuple[Rules, Tree | None]:
    """Return the best rules that were found, and the tree that they come from."""
    whole = teacher.open_market()
    under, price = whole.prices(teacher.most)
    # If all the cases that gain the most tie, nobody is treated at that price and no split shows.
    if under and not np.ptp(whole.choices(price)):
        price = 0.8 * under
    rows = np.arange(min(teacher.cases.size, _SEARCHED_CASES))
    cases = teacher.cases[rows]
    first = _payoffs(teacher, rows, price)
    clauses = list(_clauses(teacher, cases, first))
    penalty = _LEAST_WORTH * float(first.max(axis=1).sum() - first.sum(axis=0).max())
    trees, low, high = list[Tree | None]([None]), 0.0, np.inf
    for _ in range(_PRICES_TRIED if penalty > 0 else 0):
        payoffs = _payoffs(teacher, rows, price)
        options = np.sort(np.argsort(-_usefulness(payoffs), kind="stable")[:_SEARCHED_OPTIONS])
        tree = TreeSearch(cases, clauses, payoffs[:, options], penalty).best(depth)
        trees += [tree] if isinstance(tree, Tree) else []
        chosen = tree(teacher.cases) if isinstance(tree, Tree) else np.full(len(whole.gains), tree)
        # A tree uses more or less than the model would, so its own price is found by bisection.
        is_over = whole.spending(options[chosen.astype(np.intp)]).sum() > teacher.most
        if not price:
            if not is_over:
                break
            price = float(np.ptp(teacher.market.gains) / np.ptp(whole.usage)) / 8
            continue
        low, high = (price, high) if is_over else (low, price)
        price = 1.25 * price if high == np.inf else max((low + high) / 2, 0.8 * high)
    best = max(_priced(teacher, trees), key=lambda cells: cells.worth(penalty))
    return _rules(teacher, best, penalty), best.tree


def _payoffs(teacher: Teacher, rows: Integers, price: float) -> Floats:
    """Return weighted net gains. An option that does not exist stands for the best that does."""
    market, available = teacher.market, teacher.available[teacher.observations.codes[rows]]
    net = market.gains[rows] - price * market.usage[rows]
    net = np.where(available, net, np.where(available, net, -np.inf).max(axis=1, keepdims=True))
    return np.asarray(net * (market.weights[rows] / market.weights[rows].sum())[:, None])


def _usefulness(payoffs: Floats) -> Floats:
    """Return the number of cases in which each option is the best."""
    return np.bincount(payoffs.argmax(axis=1), minlength=payoffs.shape[1]).astype(np.float64)


def _clauses(teacher: Teacher, cases: Cases, payoffs: Floats) -> Iterator[Clause]:
    """Yield the candidate splits, of the columns whose shuffling changes the model the most."""

    def importance(name: str) -> float:
        moved = cases.columns[name][np.roll(np.arange(cases.size), 1)]
        shuffled = Cases({**cases.columns, name: moved}, cases.size)
        terms = [t for each in teacher.formulas for t in each.terms if name in t.columns()]
        return float(np.var(sum((term(cases) - term(shuffled) for term in terms), np.zeros(1))))

    used = set[str]().union(*(each.columns() for each in teacher.formulas))
    ranked = sorted((name for name in teacher.inputs if name in used), key=importance, reverse=True)
    for summary in (teacher.inputs[name] for name in ranked[:_SEARCHED_COLUMNS]):
        if isinstance(summary, Number):
            yield from summary.indicators()
            for missing in (False, True)[: 1 + summary.has_missing]:
                yield from (
                    Clause(summary.name, Between(high=c, missing=missing)) for c in summary.cuts
                )
        else:
            yield from dict.fromkeys(_sets(summary, cases, payoffs))


def _sets(summary: Category, cases: Cases, payoffs: Floats) -> Iterator[Clause]:
    """Yield single categories, and those that favour an option the most or the least."""
    singles = [each for each in summary.indicators() if cases.holds(each).any()]
    yield from singles[:_SETS_PER_OPTION]
    advantages = payoffs - payoffs.mean(axis=1, keepdims=True)
    for option in np.argsort(-_usefulness(payoffs), kind="stable")[:3]:
        ranked = sorted(singles, key=lambda each: advantages[cases.holds(each), option].mean())
        sizes = np.linspace(2, len(ranked) - 2, _SETS_PER_OPTION) if len(ranked) > 3 else ()
        for size in map(round, sizes):
            part = [each.condition for each in min(ranked[:size], ranked[size:], key=len)]
            values = frozenset(v for each in part if isinstance(each, Among) for v in each.values)
            yield Clause(summary.name, Among(values, missing=any(each.missing for each in part)))


def _priced(teacher: Teacher, trees: Sequence[Tree | None]) -> Iterator[_Cells]:
    """Yield the cells of each tree that can meet the limit. Raise `Unreachable` if none can."""
    failures = []
    for tree in dict.fromkeys(trees):
        try:
            yield _cells(teacher, tree)
        except Unreachable as failure:
            failures.append(failure)
    if len(failures) == len(set(trees)):
        raise min(failures, key=lambda each: each.least)


def _cells(teacher: Teacher, tree: Tree | None) -> _Cells:
    masks, kinds = np.unique(teacher.available, axis=0, return_inverse=True)
    market, leaves = teacher.market, len(tree.leaves) if tree else 1
    leaf = tree.leaf_of(teacher.cases).astype(np.int64) if tree else 0
    cell = leaf * len(masks) + kinds.ravel()[teacher.observations.codes]
    weights = group_sums(cell, market.weights, leaves * len(masks))

    def means(values: Floats) -> Floats:
        sums = np.array([group_sums(cell, market.weights * x, len(weights)) for x in values.T]).T
        return np.where(weights[:, None] > 0, ratio(sums, weights[:, None]), sums.sum(axis=0))

    spent = means(market.spent)
    market = Market(means(market.gains), spent, spent, weights)
    market = teacher.restricted(market, np.tile(masks, (leaves, 1)))
    winners, others = map(market.choices, market.prices(teacher.most))
    return _Cells(tree, cell, market, winners, others, teacher.most - market.spending(others).sum())


def _rules(teacher: Teacher, cells: _Cells, penalty: float) -> Rules:
    shares = np.bincount(cells.others, cells.market.weights, len(teacher.actions))
    # A case that meets no rule, as when a number is missing, needs an option that always exists.
    usual = int(np.lexsort((shares, teacher.available.all(axis=0)))[-1])
    rules, choices = [], np.column_stack([cells.winners, cells.others])
    paths = list(cells.tree.paths()) if cells.tree else [()]
    for path, own in zip(paths, np.split(choices, len(paths)), strict=True):
        for where, (winner, other) in _by_observation(teacher, own):
            clauses = _without_unseen_gaps(teacher, merged([*path, *where]))
            rules += [Rule(clauses, teacher.actions[winner], by_lot=True)] * (winner != other)
            rules += [Rule(clauses, teacher.actions[other])] * (other != usual)
    rules += _fallbacks(teacher, usual)
    return _with_ties_broken(teacher, cells, Rules(tuple(rules), teacher.actions[usual]), penalty)


def _with_ties_broken(teacher: Teacher, cells: _Cells, draft: Rules, penalty: float) -> Rules:
    """Settle the rules that are `by_lot`: move a threshold, draw lots, or leave them out."""
    market, cases, tied = teacher.market, teacher.cases, [r for r in draft.rules if r.by_lot]
    won, lost = (each[cells.of_case] for each in (cells.winners, cells.others))
    spending, gains = (
        market.spending(won) - market.spending(lost),
        market.earning(won) - market.earning(lost),
    )
    moves = narrowed(cases, tied[0].clauses, spending, cells.room) if len(tied) == 1 else ()
    worth = {clauses: float(gains @ cases.all_hold(clauses)) for clauses in moves}
    if worth and max(worth.values()) > max((1 - SLACK) * cells.lottery_gain - penalty, penalty):
        moved = Rule(max(worth, key=worth.__getitem__), tied[0].action)
        return replace(draft, rules=tuple(moved if each.by_lot else each for each in draft.rules))
    is_worth_lots = cells.lottery_gain > penalty and cells.room > _LEAST_WORTH * teacher.most
    if is_worth_lots and (
        lottery := draw_lots(cases, teacher.inputs, spending, cells.room, teacher.most)
    ):
        return replace(draft, lottery=lottery)
    return replace(draft, rules=tuple(each for each in draft.rules if not each.by_lot))


def _by_observation(
    teacher: Teacher, choices: Integers
) -> Iterator[tuple[list[Clause], tuple[int, int]]]:
    """Group the observations by the pair of choices that they get within one leaf."""
    kinds = np.unique(teacher.available, axis=0, return_inverse=True)[1].ravel()
    groups = dict[tuple[int, int], list[str]]()
    for label, (winner, other) in zip(
        teacher.observations.values, choices[kinds].tolist(), strict=True
    ):
        groups.setdefault((winner, other), []).append(label)
    for pair, labels in groups.items():
        yield [Clause(OBSERVATION, Among(frozenset(labels)))] * (len(groups) > 1), pair


def _fallbacks(teacher: Teacher, usual: int) -> Iterator[Rule]:
    """Give the observations that lack the usual option the one that uses the least."""
    usage = np.where(teacher.available, teacher.market.usage.mean(axis=0), np.inf)
    least, labels = usage.argmin(axis=1), np.array(teacher.observations.values, object)
    for option in np.unique(least[~teacher.available[:, usual]]).tolist():
        own = frozenset(labels[~teacher.available[:, usual] & (least == option)])
        yield Rule((Clause(OBSERVATION, Among(own)),), teacher.actions[option])


def _without_unseen_gaps(teacher: Teacher, clauses: Sequence[Clause]) -> tuple[Clause, ...]:
    """Let a rule apply to missing values only if the logs had some."""
    return tuple(
        each
        if teacher.inputs[each.column].has_missing
        else Clause(each.column, replace(each.condition, missing=False))
        for each in clauses
    )
