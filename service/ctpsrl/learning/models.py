"""Rows drawn from the posterior. A draw costs what the data touch, not outcomes x rows."""

import math
from typing import NamedTuple

import numpy as np

from ctpsrl.compiling import Array, Index, compiled
from ctpsrl.learning import priors, spread
from ctpsrl.learning.layout import Ledger, Usual
from ctpsrl.learning.sampler import truncated_dirichlet

_MOST_STICKS = 64
_LAST_STICK = 1e-9
# From this prior weight for each outcome, drawing them all is quicker than breaking sticks.
_DENSE_FROM = 0.25
# Sharpened draws explore less. This share stays plain, so that no early luck is final.
_PLAIN_SHARE = 0.1


class Model(NamedTuple):
    """Row r has `shares[k]` on `outcomes[k]` for k from `starts[r]` to `starts[r + 1]`, and
    `echoes[r]` times its observation's usual counts. An outcome may be listed twice."""

    starts: Array
    outcomes: Array
    shares: Array
    echoes: Array


@compiled
def empty_model(ledger: Ledger, observations: Index) -> Model:
    """With room for any rows of so many observations. Pages that are not written cost nothing."""
    head = ledger.head[0]
    rows = observations * head.actions
    size = rows * head.outcomes
    if head.is_adaptive:
        size = min(size, head.used) + rows * _MOST_STICKS
    starts = np.zeros(rows + 1, np.int64)
    return Model(starts, np.empty(size, np.uint16), np.empty(size), np.empty(rows))


@compiled
def draw_rows(
    generator: np.random.Generator,
    ledger: Ledger,
    first: Index,
    doubted: Array,
    model: Model,
) -> None:
    """Draws the rows of `len(doubted)` observations from `first`, under one stance."""
    head, rows, entries, trust = ledger.head[0], ledger.rows, ledger.entries, ledger.trust
    stance = priors.draw_stance(generator, trust.scores) if head.is_adaptive else 0
    begin, count = first * head.actions, len(doubted) * head.actions

    scratch = np.empty((3, head.outcomes + 2))
    weight, lower, drawn = scratch[0], scratch[1], scratch[2]
    starts, outcomes, shares, echoes = model
    heard = (0.0, 0.0)
    for offset in range(count):
        index, is_doubted = begin + offset, doubted[offset // head.actions]
        row, level, scale = rows[index], 0, 1.0
        heeds_logs = not (is_doubted or row.is_released)
        if head.is_adaptive and heeds_logs and row.logged + row.others > 0:
            level = priors.draw_level(generator, trust.stances, stance, trust.fits, index)
        if head.has_spread and not is_doubted:
            if offset % head.actions == 0:
                heard = spread.neighbours_testimony(rows, entries, index, head.actions)
            scale = 1 / spread.draw_dispersion(generator, row, entries, heard[0], heard[1])
        own, other, base = priors.prior_rates(head, row, trust.levels[level], scale, heeds_logs)
        may_sharpen = head.sharpness != 1 and not is_doubted and (own > 0 or row.live > 0)
        sharp = head.sharpness if may_sharpen and generator.random() >= _PLAIN_SHARE else 1.0

        size, unlisted_others = row.length, row.others
        for k in range(size):
            entry = entries[row.start + k]
            prior = priors.prior_weight(entry, own, other, base, 1.0 if heeds_logs else 0.0)
            weight[k] = sharp * (prior + scale * (entry.live + entry.clean * heeds_logs))
            lower[k] = entry.lower * heeds_logs
            unlisted_others -= entry.others
        # Two more parts for the outcomes not listed: as the other actions have them, and any.
        has_echo = size < head.outcomes and unlisted_others > 1e-9 * row.others
        weight[size] = sharp * other * unlisted_others if has_echo else 0.0
        weight[size + 1] = sharp * base * (head.outcomes - size)
        lower[size] = lower[size + 1] = 0.0
        truncated_dirichlet(generator, weight, lower, size + 2, drawn)

        echo = echoes[offset] = drawn[size] / unlisted_others if has_echo else 0.0
        end = starts[offset]
        for k in range(size):
            entry = entries[row.start + k]
            outcomes[end] = entry.outcome
            # The echo covers the listed outcomes too, so take that part back.
            shares[end] = drawn[k] - echo * (entry.others + entry.logged)
            end += 1
        if drawn[size + 1] > 0:
            share, free = drawn[size + 1], head.outcomes - size
            if base >= _DENSE_FROM or free == 1:
                end = _spread_over_all(generator, size, free, base, share, outcomes, shares, end)
            else:
                end = _break_sticks(generator, size, free, base, share, outcomes, shares, end)
        starts[offset + 1] = end


@compiled
def _spread_over_all(
    generator: np.random.Generator,
    listed: int,
    free: int,
    base: float,
    share: float,
    outcomes: Array,
    shares: Array,
    end: int,
) -> int:
    """A Dirichlet over the `free` outcomes that are not among the `listed` ones before `end`."""
    total, skip, outcome = 0.0, end - listed, 0
    for k in range(end, end + free):
        while skip < end and outcomes[skip] == outcome:
            skip, outcome = skip + 1, outcome + 1
        outcomes[k] = outcome
        shares[k] = generator.standard_gamma(base) if free > 1 else 1.0
        total, outcome = total + shares[k], outcome + 1
    for k in range(end, end + free):
        shares[k] *= share / total
    return end + free


@compiled
def _break_sticks(
    generator: np.random.Generator,
    listed: int,
    free: int,
    base: float,
    share: float,
    outcomes: Array,
    shares: Array,
    end: int,
) -> int:
    """The same Dirichlet, as sticks given to outcomes picked with replacement."""
    last = end
    while share > 0:
        outcome = int(generator.random() * free)
        for k in range(end - listed, end):
            outcome += outcomes[k] <= outcome
        left = share * math.exp(-generator.standard_exponential() / (base * free))
        if left < _LAST_STICK or last - end == _MOST_STICKS - 1:
            left = 0.0
        outcomes[last], shares[last] = outcome, share - left
        share, last = left, last + 1
    return last


@compiled
def expectations(model: Model, usual: Usual, first: Index, worth: Array, out: Array) -> None:
    """Adds each row's mean `worth` to `out`, which is (observations from `first`, actions)."""
    starts, outcomes, shares, echoes = model
    actions = out.shape[1]
    for offset in range(len(out)):
        usual_worth = 0.0
        for k in range(usual.starts[first + offset], usual.starts[first + offset + 1]):
            usual_worth += usual.counts[k] * worth[usual.outcomes[k]]
        for action in range(actions):
            row = offset * actions + action
            mean = echoes[row] * usual_worth
            for k in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                mean += shares[k] * worth[outcomes[k]]
            out[offset, action] += mean
