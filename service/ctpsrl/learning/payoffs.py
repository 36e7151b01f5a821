"""Rewards that go with what follows them.

Where a purchase both pays and ends the episode, independent draws of the two tables often pay more
often than they end, and the plan chases a reward that can be had again and again. So a row's drawn
mean reward is moved towards what its drawn transitions would pay, as far as the outcome explains
the reward, and is then kept within its bounds.
"""

import numpy as np
from scipy.sparse import csr_array

from ctpsrl.causal.bounds import Evidence
from ctpsrl.causal.counts import UNKNOWN, Table, known_outcomes, total
from ctpsrl.compiling import Array, Record, compiled
from ctpsrl.learning.layout import Ledger
from ctpsrl.learning.models import Model

# The logs are worth at most so many live lines: on one outcome's payoff, and on how much of the
# reward the outcomes leave unexplained.
_PAYOFF_LINES = 20.0
_VARIATION_LINES = 200.0
# Before any line, the outcome is taken to explain nothing: one line of the greatest variance.
_PRIOR_VARIATION = 0.25


def hear_logs(evidence: Evidence, ledger: Ledger) -> None:
    """Fills in the ledger's logged payoffs, except at observations with an unknown reward."""
    shape, usual = evidence.shape, ledger.usual
    counts = total(dataset.counts for dataset in evidence.datasets)
    if not ledger.head[0]["used"]:
        return
    rows = np.arange(shape.pairs)
    pool = csr_array((np.ones(shape.pairs), (rows // shape.actions, rows)))
    paid = known_outcomes(shape, counts, Table.PAYOFFS)
    lines = pool @ known_outcomes(shape, counts, Table.TRANSITIONS)
    sums = pool @ paid
    means = csr_array(
        sums.multiply(csr_array((1 / lines.data, lines.indices, lines.indptr), lines.shape))
    )

    row = np.repeat(rows, ledger.rows["length"])
    entries = ledger.entries[: len(row)]
    entries["logged_payoff"] = paid[row, entries["outcome"]]
    entries["usual_payoff"] = means[row // shape.actions, entries["outcome"]]
    observation = np.repeat(np.arange(shape.observations), np.diff(usual.starts))
    if len(observation):
        usual.payoffs[:] = means[observation, usual.outcomes]

    summary = usual.summaries
    summary["is_known"] = np.diff(lines.indptr) > 0
    unknown = counts[(counts["table"] == Table.REWARDS) & (counts["outcome"] == UNKNOWN)]
    summary["is_known"][unknown["observation"]] = False
    for name, power in (("total", 1), ("squares", 2)):
        weights = usual.counts * usual.payoffs**power
        summary[name] = np.bincount(observation, weights, shape.observations)
    squares = pool @ known_outcomes(shape, counts, Table.PAYOFF_SQUARES).sum(axis=1)
    degrees = lines.sum(axis=1) - np.diff(lines.indptr)
    kept = _VARIATION_LINES / np.maximum(degrees, _VARIATION_LINES)
    summary["unexplained"] = kept * np.maximum(squares - sums.multiply(means).sum(axis=1), 0)
    summary["degrees"] = kept * degrees


@compiled
def couple_rewards(
    rewards: Ledger, moves: Ledger, model: Model, values: Array, doubted: Array, means: Array
) -> None:
    """Changes `means`, the (observations, actions) drawn mean rewards, to suit `model`."""
    low, span = values[0], values[-1] - values[0]
    alike, entries, bounds = moves.head[0].alike, moves.entries, rewards.entries
    for index in range(means.size if span > 0 else 0):
        o, a = divmod(index, means.shape[1])
        row, reward_row, summary = moves.rows[index], rewards.rows[index], moves.usual.summaries[o]
        is_bounded = not (doubted[o] or reward_row.is_released)
        heeds_logs = is_bounded and summary.is_known and not row.is_released
        shares = model.shares[model.starts[index] :]
        mass, payoff, explained = _by_outcome(
            row, entries, summary, shares, model.echoes[index], alike, heeds_logs
        )
        if explained <= 0:
            continue
        pull = explained / (explained + _unexplained(row, entries, summary, heeds_logs))
        position = (means[o, a] - low) / span
        position += pull * (payoff - mass * position)
        certain, slack = 0.0, 1.0
        for k in range(reward_row.start, reward_row.start + reward_row.length * is_bounded):
            certain += bounds[k].lower * (values[bounds[k].outcome] - low) / span
            slack -= bounds[k].lower
        means[o, a] = low + span * min(max(position, certain), certain + max(slack, 0.0))


@compiled
def _by_outcome(
    row: Record,
    entries: Array,
    summary: Record,
    shares: Array,
    echo: float,
    alike: float,
    heeds_logs: bool,
) -> tuple[float, float, float]:
    """Over the drawn outcomes whose payoff is known: their mass, their payoff, and its variance."""
    mass = payoff = squares = 0.0
    if heeds_logs:
        mass = echo * (row.logged + row.others)
        payoff, squares = echo * summary.total, echo * summary.squares
    for k in range(row.length):
        entry = entries[row.start + k]
        echoed = echo * (entry.logged + entry.others)
        lines, paid = entry.live, entry.payoff
        if heeds_logs:
            mass -= echoed
            payoff -= echoed * entry.usual_payoff
            squares -= echoed * entry.usual_payoff**2
            borrowed = entry.others * alike / (alike + row.others) if entry.others > 0 else 0.0
            logged = entry.logged + entry.clean + borrowed
            kept = _PAYOFF_LINES / max(logged, _PAYOFF_LINES)
            lines += kept * logged
            paid += kept * (entry.logged_payoff + borrowed * entry.usual_payoff)
        if lines > 0:
            share = shares[k] + echoed
            mass += share
            payoff += share * paid / lines
            squares += share * (paid / lines) ** 2
    return mass, payoff, squares - payoff**2 / mass if mass > 1e-9 else 0.0


@compiled
def _unexplained(row: Record, entries: Array, summary: Record, heeds_logs: bool) -> float:
    """The variance of a reward about the payoff of its outcome."""
    variation, degrees = row.squares, row.live
    for k in range(row.start, row.start + row.length):
        if entries[k].live > 0:
            variation -= entries[k].payoff ** 2 / entries[k].live
            degrees -= 1
    if heeds_logs:
        variation, degrees = variation + summary.unexplained, degrees + summary.degrees
    return float((max(variation, 0.0) + _PRIOR_VARIATION) / (degrees + 1))
